import random
from dataclasses import replace

import pytest

from chainflow.analysis.simulation.replay import Completion, DelayOver, FactChange, Poll, Replay
from chainflow.analysis.simulation.scenario import read_scenario
from chainflow.analysis.simulation.simulator import simulate, simulate_arguments
from chainflow.cli.simulate import simulate as simulate_command
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import RunState, StepState, StepStatus
from chainflow.rules.parsing.parser import parse_rules
from chainflow.rules.syntax import facts_of

READY = "EXISTS (SELECT 1 FROM ready)"
OK = StepStatus.succeeded()


def rules(text, steps="abcd", **more):
    return replace(parse_rules(steps, text.replace(";", "\n")), **more)


def play(rule_set, **options):
    return simulate(rule_set, read_scenario(rule_set, **options))


def order_of(result):
    return "".join(event.step for event, _ in result.timeline if isinstance(event, Completion))


FORK = rules(
    "TRUE -> START a, b; a SUCCEEDED -> START c; ALL(b, c) SUCCEEDED -> END; c FAILED -> END c.ERROR_CODE"
)


def test_left_alone_steps_succeed_in_the_order_in_which_they_start():
    result = play(FORK)
    assert (result.state, result.error_code, result.ended_by.line) == (RunState.SUCCEEDED, 0, 3)
    assert (order_of(result), result.started) == ("abc", ("a", "b", "c"))


def test_a_listed_step_completes_as_early_as_it_can_and_end_cuts_off_the_rest():
    result = play(FORK, fail={"C": 7}, order=["c"])
    assert (result.state, result.error_code, order_of(result)) == (RunState.FAILED, 7, "ac")
    assert (result.cut_off, result.steps["b"]) == (("b",), StepStatus.stopped())


def test_a_listed_step_that_never_starts_is_passed_over():
    assert order_of(play(FORK, fail={"a": 1}, order=["a", "c", "b"])) == "ab"


def test_a_delay_outlasts_any_work():
    watched = rules(
        "TRUE -> AFTER 01:00:00 START d; TRUE -> START a; a SUCCEEDED -> START b; d COMPLETED -> END 1"
    )
    assert order_of(play(watched)) == "abd"


def test_a_step_that_a_rule_stops_is_stopped_at_once_unless_it_is_to_succeed():
    race = rules("TRUE -> START a, b, c; a SUCCEEDED -> STOP c")
    assert (order_of(play(race)), play(race).steps["c"]) == ("acb", StepStatus.stopped())
    assert play(race, succeed=["c"]).steps["c"] == OK


def test_a_nested_chain_stays_stalled_unless_a_rule_stops_it():
    assert play(FORK, stall=["b"]).state is RunState.CHAIN_STALLED
    rescue = rules("TRUE -> START a; :a.state = 'STALLED' -> STOP a; a STOPPED -> END 4")
    assert play(rescue, stall=["a"]).error_code == 4


def test_a_fact_is_false_unless_it_is_named_in_some_way():
    gate = rules(f"{READY} AND :n >= 5 -> END", polls=True)
    assert play(gate).state is RunState.RUNNING
    assert play(gate, facts={"READY": True, ":n>=5": True}).state is RunState.SUCCEEDED
    assert play(gate, facts={"fact1": True, ":n < 5": True}).state is RunState.CHAIN_STALLED
    assert play(gate, order=["fact1=true", ":poll"]).state is RunState.SUCCEEDED


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fail": {"x": 1}}, "there is no step 'x'. The steps are: a, b, c, d."),
        ({"fail": {"a": 0}}, "'a' cannot fail with code 0. A failure's code is from 1 to 2147483647."),
        ({"fail": {"a": 1}, "stop": ["A"]}, "'a' is given two different outcomes. Choose one."),
        ({"stop": ["d"]}, "'d' has 'skip: true', so it can only succeed."),
        ({"facts": {"x": True}}, "no outside fact matches 'x'. The rules have none."),
        (
            {"order": ["c", "a"]},
            "the order cannot happen: 'c' starts only after a step that is listed behind it.",
        ),
        ({"order": ["a", "a"]}, "the order fails at a: 'a' is SUCCEEDED, so it cannot complete."),
    ],
)
def test_what_cannot_happen_is_refused(options, message):
    with pytest.raises(BadInput) as raised:
        play(replace(FORK, skipped=frozenset("d")), **options)
    assert str(raised.value) == message


@pytest.mark.parametrize(
    ("events", "arguments"),
    [
        ([("a", OK), ("b", OK), ("c", OK)], ""),
        ([("a", StepStatus.failed())], "--fail a"),
        ([("b", StepStatus.stopped()), ("a", OK), ("c", OK)], "--stop b --order b"),
        ([("a", OK), ("c", StepStatus.failed(7, "LATE"))], "--fail c=7 --exit-status c=LATE --order c"),
    ],
)
def test_the_arguments_for_a_run_say_only_what_is_unusual(events, arguments):
    assert simulate_arguments(Replay(FORK, [Completion(*event) for event in events])) == arguments.split()


def random_run(rng):
    steps = ["a", "b,c", "d=e", "f:running", "g"]
    tests = [f'"{step}" {word}' for step in steps for word in ("COMPLETED", "FAILED", "NOT SUCCEEDED")]
    tests += [READY, f"NOT {READY}", ":mode != 'x'", "TRUE", "TRUE", "TRUE"]
    verbs = ["START", "START", "AFTER 00:01:00 START", "STOP"]
    lines = [f'{rng.choice(tests)} -> {rng.choice(verbs)} "{rng.choice(steps)}"' for _ in range(10)]
    rule_set = rules(";".join([*lines, "g FAILED -> END 1"]), steps, polls=True)
    facts = facts_of(rule_set)
    run = Replay(rule_set, facts={fact: rng.random() < 0.5 for fact in facts})
    ends = [
        OK,
        OK,
        StepStatus.succeeded("x=y"),
        StepStatus.failed(),
        StepStatus.failed(3),
        StepStatus.stopped(),
    ]
    while not run.decision.end and (active := sorted(run.snapshot.active)):
        step = rng.choice(active)
        is_delayed = run.snapshot[step].state is StepState.SCHEDULED
        choices = [Completion(step, rng.choice(ends))] * 4 + [
            DelayOver(step) if is_delayed else Completion(step, StepStatus(StepState.STALLED))
        ]
        choices += [FactChange(fact, rng.random() < 0.5) for fact in facts if fact.is_polled] + [Poll()]
        run.play(rng.choice(choices))
    return run


@pytest.mark.parametrize("seed", range(3))
def test_the_arguments_for_any_run_replay_it(seed):
    rng = random.Random(seed)
    for _ in range(40):
        run = random_run(rng)
        typed = simulate_command.make_context("simulate", ["c", *simulate_arguments(run)]).params
        options = {name: value for name, value in typed.items() if name not in ("chain", "output", "params")}
        played = [event for event, _ in play(run.snapshot.rule_set, **options).timeline[1:]]
        assert played[: len(run.events)] == run.events
