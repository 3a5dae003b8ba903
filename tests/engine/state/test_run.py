from datetime import timedelta

from chainflow.engine.state.run import LiveRun
from chainflow.protocols.states import RunState, StepStatus
from tests.engine.bench import NOON, Bench, chain_of

OK, FAILED, STOPPED = StepStatus.succeeded(), StepStatus.failed(7), StepStatus.stopped()


def test_a_run_stays_live_after_end_until_its_steps_have_exited():
    bench = Bench(chain_of("a b c", "TRUE -> START a, b\na FAILED -> END 5\nb COMPLETED -> START c"))
    bench.end("a", FAILED)
    assert (bench.run.record.state, list(bench.run.to_interrupt)) == (RunState.RUNNING, ["b"])
    bench.end("b", OK)
    assert bench.states == {"a": "FAILED", "b": "SUCCEEDED", "c": "NOT_STARTED"}
    assert (bench.run.record.state, bench.run.record.error_code) == (RunState.FAILED, 5)


def test_a_delay_holds_a_step_back_and_keeps_the_run_from_stalling():
    bench = Bench(chain_of("a", "TRUE -> AFTER 01:00:00 START a\na COMPLETED -> END"))
    bench.pass_time(3599)
    assert (bench.states, bench.run.record.state) == ({"a": "SCHEDULED"}, RunState.RUNNING)
    bench.pass_time(1)
    assert bench.states == {"a": "RUNNING"}


def test_a_stop_rule_cancels_a_delay_and_the_rules_see_that():
    rules = (
        "TRUE -> START a\nTRUE -> AFTER 01:00:00 START late\na COMPLETED -> STOP late\nlate STOPPED -> END"
    )
    bench = Bench(chain_of("a late", rules))
    bench.end("a", OK)
    assert bench.run.record.state is RunState.SUCCEEDED
    assert (bench.run.steps["late"].error_code, bench.run.steps["late"].attempts) == (1013, 0)


def test_retries_back_off_and_the_rules_see_only_the_last_failure():
    bench = Bench(
        chain_of(
            {"a": "retries: 3, retry_delay: 10s, retry_backoff: 3"}, "TRUE -> START a\na FAILED -> END 1"
        )
    )
    waits = []
    for _ in range(3):
        bench.end("a", FAILED)
        assert bench.states == {"a": "RETRY SCHEDULED"}
        waits.append((bench.run.steps["a"].due_at - bench.now).total_seconds())
        bench.pass_time(waits[-1])
    bench.end("a", FAILED)
    assert waits == [10, 30, 90]
    assert (bench.run.record.state, bench.run.record.ended_at) == (
        RunState.FAILED,
        NOON + timedelta(seconds=130),
    )


def test_a_step_that_was_told_to_stop_is_not_retried():
    bench = Bench(
        chain_of(
            {"a": "retries: 3", "b": ""}, "TRUE -> START a, b\nb COMPLETED -> STOP a\na COMPLETED -> END"
        )
    )
    bench.end("b", OK)
    bench.end("a", FAILED)
    assert (bench.states["a"], bench.run.steps["a"].attempts) == ("FAILED", 1)


def test_no_rule_fires_once_a_run_is_stopped():
    bench = Bench(chain_of("a tidy", "TRUE -> START a\na COMPLETED -> START tidy\ntidy COMPLETED -> END"))
    bench.run.stop("enough", NOON)
    bench.end("a", STOPPED)
    assert (bench.run.record.state, bench.states["tidy"]) == (RunState.STOPPED, "NOT_STARTED")


def test_steps_that_one_rule_stops_are_shown_to_the_rules_one_at_a_time():
    rules = """
        TRUE -> START go
        TRUE -> AFTER 01:00:00 START a, b
        go COMPLETED -> STOP a, b
        a STOPPED AND b NOT COMPLETED -> START between
        between COMPLETED -> END
    """
    bench = Bench(chain_of("go a b between", rules))
    bench.end("go", OK)
    assert bench.states["between"] == "RUNNING"


def test_timers_that_a_clock_which_was_ahead_has_set_are_cut_to_their_length_on_a_takeover():
    steps = {"a": "retries: 1, retry_delay: 30s", "b": ""}
    bench = Bench(chain_of(steps, "TRUE -> START a\nTRUE -> AFTER 00:10:00 START b\nb COMPLETED -> END"))
    bench.end("a", StepStatus.failed())
    earlier = bench.now - timedelta(days=365)
    run = LiveRun(bench.run.record, bench.run.chain, list(bench.run.steps.values()), [])
    run.begin(earlier)
    assert [(name, (at - earlier).seconds) for at, name in run.timers if at < bench.now] == [
        ("a", 30),
        ("b", 600),
    ]
