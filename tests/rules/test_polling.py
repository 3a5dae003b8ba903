from dataclasses import replace
from datetime import timedelta

import pytest

from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.decide import Decision, decide
from chainflow.rules.explain import unmet_rules
from chainflow.rules.parsing.parser import parse_rules
from chainflow.rules.snapshot import Snapshot

READY = "EXISTS (SELECT 1 FROM ready)"


def snapshot(rules, polls=True, skipped=(), **statuses):
    rule_set = parse_rules("abc", rules.replace(";", "\n"))
    return Snapshot(replace(rule_set, polls=polls, skipped=frozenset(skipped)), statuses)


def test_a_fact_is_unknown_until_it_is_set_and_can_change_back():
    state = snapshot(f"{READY} -> START a; NOT {READY} -> START b")
    (fact,) = state.facts
    for truth, started in [(None, []), (True, ["a"]), (False, ["b"]), (None, [])]:
        state.set_fact(fact, truth)
        assert [start.step for start in decide(state).starts] == started


@pytest.mark.parametrize(
    "rule",
    [
        f"{READY} -> END",
        f"a FAILED AND NOT {READY} -> START b",
        f"({READY} OR b FAILED) AND (NOT {READY} OR a FAILED) -> END",
        "SYSDATE > :a.end_date + 1 -> START a, b",
    ],
)
def test_a_run_polls_while_a_fact_can_still_move_it_on(rule):
    assert decide(snapshot(f"{rule}; OTHERWISE -> END 1", a=StepStatus.failed())) == Decision(polling=True)
    assert decide(snapshot(rule, polls=False, a=StepStatus.failed())) == Decision(stalled=True)


@pytest.mark.parametrize(
    "rule",
    [
        f"a SUCCEEDED AND {READY} -> END",
        f"{READY} -> START a",
        f"{READY} -> STOP a, b",
        f"{READY} AND NOT {READY} -> END",
        f"{READY} AND :mode = 'full' -> END",
        "SYSDATE > :b.end_date + 1 -> END",
        "SYSDATE <= :b.start_date + 1 -> END",
    ],
)
def test_an_interval_does_not_hide_a_dead_end(rule):
    assert decide(snapshot(rule, a=StepStatus.failed())) == Decision(stalled=True)


def test_otherwise_waits_for_a_paused_step_but_not_for_a_stalled_one():
    assert decide(snapshot("OTHERWISE -> END 2", a=StepStatus(StepState.PAUSED))).stalled
    assert decide(snapshot("OTHERWISE -> END 2", a=StepStatus(StepState.STALLED))).end.code == 2


def test_a_skipped_step_does_not_wait_out_its_delay():
    starts = decide(snapshot("TRUE -> AFTER 00:01:00 START a, b", skipped="a")).starts
    assert [start.delay for start in starts] == [timedelta(), timedelta(minutes=1)]


def test_an_unmet_fact_is_named_by_its_last_known_truth():
    state = snapshot(f"{READY} AND :n >= 5 -> END")
    for fact in state.facts:
        state.set_fact(fact, True)
    ((_, parts),) = unmet_rules(state.rule_set, state.__getitem__, state.facts)
    assert [(str(wanted), step) for wanted, step in parts] == [(":n >= 5", None)]
