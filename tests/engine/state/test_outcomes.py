from chainflow.engine.state.outcomes import recover
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.states import RunState, StepStatus
from tests.engine.bench import Bench, chain_of


def crashed(bench):
    """The run as the next driver reads it back."""
    old = bench.run
    bench.run = LiveRun(old.record, old.chain, list(old.steps.values()), list(old.attempts.values()))
    recover(bench.run, bench.now)
    bench.run.begin(bench.now)
    bench.begin_ready()
    return bench


def test_an_interrupted_step_is_stopped_and_end_0_is_then_no_success():
    bench = crashed(Bench(chain_of("a b", "TRUE -> START a\na COMPLETED -> START b\nb COMPLETED -> END")))
    assert bench.states == {"a": "STOPPED", "b": "RUNNING"}
    bench.end("b", StepStatus.succeeded())
    assert (bench.run.record.state, bench.run.record.error_code) == (RunState.FAILED, 1013)
    assert bench.run.record.reason.endswith("but a crash had cut off a")


def test_restart_on_recovery_runs_it_again_without_using_up_a_retry():
    bench = crashed(
        Bench(chain_of({"a": "restart_on_recovery: true"}, "TRUE -> START a\na COMPLETED -> END"))
    )
    assert (bench.run.steps["a"].attempts, bench.run.steps["a"].failures) == (2, 0)
    bench.end("a", StepStatus.succeeded())
    assert bench.run.record.state is RunState.SUCCEEDED


def test_a_delay_keeps_its_time():
    bench = Bench(chain_of("a", "TRUE -> AFTER 01:00:00 START a\na COMPLETED -> END"))
    bench.pass_time(3000)
    crashed(bench).pass_time(599)
    assert bench.states == {"a": "SCHEDULED"}
    bench.pass_time(1)
    assert bench.states == {"a": "RUNNING"}


def test_a_run_that_was_ending_ends_as_decided():
    bench = Bench(chain_of("a b", "TRUE -> START a, b\na FAILED -> END 5"))
    bench.end("a", StepStatus.failed())
    assert (crashed(bench).run.record.state, bench.run.record.error_code) == (RunState.FAILED, 5)
