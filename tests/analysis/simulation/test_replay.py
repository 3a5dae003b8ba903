import pytest

from chainflow.analysis.simulation.replay import Completion, DelayOver, ImpossibleRun, Replay
from chainflow.protocols.states import StepStatus
from chainflow.rules.parsing.parser import parse_rules

RULES = parse_rules(
    "abc",
    """TRUE -> START a
    TRUE -> AFTER 00:01:00 START b
    a FAILED -> STOP b
    a SUCCEEDED -> START c
    b SUCCEEDED -> END""",
)


def test_the_happy_path_goes_in_order_of_starting_until_the_end():
    run = Replay(RULES).play_to_end()
    assert [step for step, _ in run.trace] == ["a", "b"]
    assert run.decision.end.rule.line == 5


@pytest.mark.parametrize(
    ("first", "from_outside"), [(StepStatus.failed(), []), (StepStatus.stopped(), ["a", "b"])]
)
def test_a_stop_that_no_rule_asked_for_is_from_outside(first, from_outside):
    run = Replay(RULES, [Completion("a", first), DelayOver("b"), Completion("b", StepStatus.stopped())])
    assert run.decision.stalled
    assert run.stopped_from_outside == from_outside


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([Completion("c", StepStatus.failed())], "'c' is NOT_STARTED, so it cannot complete."),
        ([Completion("a", StepStatus.failed())] * 2, "'a' is FAILED, so it cannot complete."),
        ([DelayOver("a")], "'a' is RUNNING, so it has no delay to wait out."),
        (
            [Completion(step, StepStatus.succeeded()) for step in "ba"],
            "the run has ended before 'a' can go on.",
        ),
    ],
)
def test_an_impossible_event_is_refused(events, message):
    with pytest.raises(ImpossibleRun) as refusal:
        Replay(RULES, events)
    assert str(refusal.value) == message
