from datetime import timedelta

import pytest

from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.decide import Decision, apply, decide
from chainflow.rules.parsing.parser import parse_rules
from chainflow.rules.snapshot import Snapshot

NOT_STARTED, RUNNING = StepStatus(), StepStatus(StepState.RUNNING)
SUCCEEDED, FAILED, STOPPED = StepStatus.succeeded(), StepStatus.failed(7), StepStatus.stopped()


def snapshot(rules, **statuses):
    return Snapshot(parse_rules("abc", rules.replace(";", "\n")), statuses)


def steps(actions):
    return [action.step for action in actions]


def holds(condition, status):
    return decide(snapshot(f"{condition} -> END", a=status)).end is not None


def test_every_rule_sees_the_same_snapshot():
    decision = decide(snapshot("TRUE -> START b, a; TRUE -> STOP a"))
    assert (steps(decision.starts), decision.stops) == (["a", "b"], ())


def test_deciding_changes_nothing():
    state = snapshot("TRUE -> START a")
    assert decide(state) == decide(state)
    assert state["a"] == NOT_STARTED


def test_an_evaluation_between_two_completions_sees_what_a_later_one_cannot():
    state = snapshot("a SUCCEEDED AND b NOT COMPLETED -> START c", a=SUCCEEDED, b=RUNNING)
    assert steps(decide(state).starts) == ["c"]
    state["b"] = SUCCEEDED
    assert decide(state).starts == ()


def test_end_wins_over_start_and_stop():
    decision = decide(snapshot("TRUE -> START a; TRUE -> STOP b; TRUE -> END", b=RUNNING))
    assert decision == Decision(end=decision.end)
    assert decision.end.code == 0


@pytest.mark.parametrize(
    ("rules", "code", "line"),
    [
        ("TRUE -> END; TRUE -> END 0", 0, 1),
        ("TRUE -> END; TRUE -> END 5; TRUE -> END 3", 5, 2),
        ("FALSE -> END 9; TRUE -> END", 0, 2),
        ("TRUE -> END a.ERROR_CODE", 7, 1),
        ("TRUE -> END b.ERROR_CODE", 1013, 1),
        ("TRUE -> END c.ERROR_CODE", 27435, 1),
    ],
)
def test_the_code_is_the_first_that_is_not_zero(rules, code, line):
    end = decide(snapshot(rules, a=FAILED, b=STOPPED)).end
    assert (end.code, end.rule.line) == (code, line)


@pytest.mark.parametrize("status", [RUNNING, StepStatus(StepState.SCHEDULED), SUCCEEDED, FAILED, STOPPED])
def test_no_step_starts_twice(status):
    assert decide(snapshot("TRUE -> START a", a=status)).starts == ()


def test_the_shorter_delay_wins():
    state = snapshot("TRUE -> AFTER 00:10:00 START a, b; TRUE -> AFTER 00:01:00 START a, b; TRUE -> START b")
    decision = decide(state)
    assert [(start.delay, start.rule.line) for start in decision.starts] == [
        (timedelta(minutes=1), 2),
        (timedelta(), 3),
    ]
    apply(decision, state)
    assert (state["a"].state, state["b"].state) == (StepState.SCHEDULED, StepState.RUNNING)


def test_stop_acts_only_on_active_steps():
    assert steps(decide(snapshot("TRUE -> STOP a, b, c", a=SUCCEEDED, b=RUNNING)).stops) == ["b"]


def test_a_stop_rule_that_stays_true_catches_a_later_step_once():
    state = snapshot("TRUE -> STOP a; TRUE -> AFTER 00:00:01 START a")
    apply(decide(state), state)
    decision = decide(state)
    assert steps(decision.stops) == ["a"]
    apply(decision, state)
    assert decide(state) == Decision()


def test_a_step_told_to_stop_may_finish_with_its_own_result():
    state = snapshot("TRUE -> STOP a; a SUCCEEDED -> START b", a=RUNNING)
    apply(decide(state), state)
    state["a"] = SUCCEEDED
    assert steps(decide(state).starts) == ["b"]


@pytest.mark.parametrize(
    ("condition", "true_of"),
    [
        ("a SUCCEEDED", [SUCCEEDED]),
        ("a FAILED", [FAILED]),
        ("a STOPPED", [STOPPED]),
        ("a COMPLETED", [SUCCEEDED, FAILED, STOPPED]),
        ("a NOT SUCCEEDED", [NOT_STARTED, RUNNING, FAILED, STOPPED]),
        ("a NOT COMPLETED", [NOT_STARTED, RUNNING]),
        ("a ERROR_CODE = 0", [SUCCEEDED]),
        ("a ERROR_CODE = 1013", [STOPPED]),
        ("a ERROR_CODE != 7", [SUCCEEDED, STOPPED]),
        ("a ERROR_CODE NOT IN (0)", [FAILED, STOPPED]),
        ("NOT (a ERROR_CODE > 7)", [SUCCEEDED, FAILED]),
        ("a EXIT_STATUS != 'completed'", [FAILED, STOPPED]),
        ("a ERROR_CODE = 7 OR TRUE", [NOT_STARTED, RUNNING, SUCCEEDED, FAILED, STOPPED]),
        ("NOT (a ERROR_CODE = 7 AND FALSE)", [NOT_STARTED, RUNNING, SUCCEEDED, FAILED, STOPPED]),
        ("NOT (a ERROR_CODE = 7 OR FALSE)", [SUCCEEDED, STOPPED]),
    ],
)
def test_only_true_fires_a_rule(condition, true_of):
    assert [s for s in (NOT_STARTED, RUNNING, SUCCEEDED, FAILED, STOPPED) if holds(condition, s)] == true_of


@pytest.mark.parametrize("state", [StepState.RUNNING, StepState.SCHEDULED, StepState.RETRY_SCHEDULED])
def test_an_active_step_keeps_the_run_from_stalling_and_otherwise_from_firing(state):
    assert decide(snapshot("a SUCCEEDED -> END", a=StepStatus(state))) == Decision()
    assert decide(snapshot("OTHERWISE -> END 2", a=StepStatus(state))) == Decision()


def test_nothing_active_and_no_end_is_a_stall():
    assert decide(snapshot("TRUE -> START a; a SUCCEEDED -> END", a=FAILED)) == Decision(stalled=True)


def test_otherwise_fires_only_where_the_run_would_stall():
    rules = "OTHERWISE -> END 2; TRUE -> START a; a SUCCEEDED -> END"
    assert decide(snapshot(rules)).end is None
    assert decide(snapshot(rules, a=SUCCEEDED)).end.code == 0
    assert decide(snapshot(rules, a=FAILED)).end.code == 2
