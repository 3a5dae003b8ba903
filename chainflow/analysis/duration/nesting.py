"""Say how long a `chain` step is known to be able to take, given the slowest runs that are known of its chain."""

from collections.abc import Mapping

from chainflow.analysis.duration.limits import Millis, millis, nested_turns, retry_delays
from chainflow.analysis.duration.timeline import TimedRun
from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.protocols.states import TIMED_OUT, StepState, StepStatus


def known_length(step: Step, chain: Chain, slowest: Mapping[bool, TimedRun], result: StepStatus) -> Millis:
    """Return a time that the step can take to have this result, with all its attempts."""
    timeout, succeeds = millis(step.timeout), result.state is not StepState.FAILED
    lengths = [min(slowest[True].duration, timeout)] if succeeds and True in slowest else []
    for run in slowest.values():
        end = run.replay.decision.end
        is_cut_off = end is None or run.duration > timeout
        code = TIMED_OUT if is_cut_off or end is None else end.code
        if not (succeeds or result.error_code in (code, TIMED_OUT)) or not code:
            continue
        first = timeout + run.time_to_stop(timeout) if is_cut_off else run.duration
        if step.retries and _can_be_restarted(chain):
            repeats = [min(_time_to_redo(chain, run, timeout), timeout)] * step.retries
            if succeeds:  # The last attempt then needs no grace.
                repeats[-1] = max(
                    0, repeats[-1] - max(millis(each.stop_grace) for each in chain.steps.values())
                )
            lengths.append(first + sum(retry_delays(step)) + sum(repeats))
        elif not succeeds:
            lengths.append(first)
    return max(lengths, default=0) * (1 if step.retries else nested_turns(step))


def _can_be_restarted(chain: Chain) -> bool:
    is_limited = chain.spec.start_limit or any(step.once or step.start_limit for step in chain.steps.values())
    return chain.spec.restartable and not is_limited and all(map(_can_be_restarted, chain.children.values()))


def _time_to_redo(chain: Chain, run: TimedRun, timeout: Millis) -> Millis:
    """Return how long the step takes that has ended the run or was cut off, which a retry must execute again."""
    if run.duration > timeout:
        legs = [leg for leg in run.legs.values() if leg.begun <= timeout < leg.ended]
    else:
        legs = [leg for leg in run.path[-1:] if run.replay.snapshot[leg.step].state is StepState.FAILED]
    # The others keep the work that they have done.
    whole = (leg for leg in legs if not (chain.steps[leg.step].partition or leg.step in chain.children))
    return max((leg.ended - leg.begun for leg in whole), default=0)
