"""Work out from a step's definition the longest that it can take, if it never waits for a slot."""

import math
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from chainflow.definitions.steps import Step
from chainflow.protocols.states import TIMED_OUT, StepState, StepStatus

# Whole milliseconds, or infinity for what has no limit.
Millis = float
TIMEOUT = StepStatus.failed(TIMED_OUT)


def millis(span: timedelta | None) -> Millis:
    return math.inf if span is None else -(-span // timedelta(milliseconds=1))


@dataclass(frozen=True)
class StepLimits:
    """These are the limits of one step. For a partitioned step, those of an attempt hold for each part."""

    # The longest attempt that succeeds, that fails by itself, and that times out or is stopped.
    success: Millis = 0
    failure: Millis = 0
    attempt: Millis = 0
    retry_delays: tuple[Millis, ...] = ()
    # From being told to stop until it has ended.
    stop: Millis = 0
    takes_slot: bool = False
    pool: str | None = None
    # How many parts it can have, and how many of them may work at once.
    parts: float = 1
    parts_at_once: float = math.inf
    # Its parts are found by attempts of their own.
    is_planned: bool = False
    pauses: bool = False

    @cached_property
    def before_last_attempt(self) -> Millis:
        return sum(self.attempt + delay for delay in self.retry_delays)

    @property
    def is_open_ended(self) -> bool:
        """Tell whether the step has no limit, whatever its timeout is."""
        return self.pauses or self.parts == math.inf

    def last_attempt(self, result: StepStatus) -> Millis:
        if result.state is StepState.SUCCEEDED:
            return self.success
        # Of several parts, one gives the step its code while another may run into its timeout.
        is_own_failure = result.state is StepState.FAILED and result != TIMEOUT and self.parts == 1
        return self.failure if is_own_failure else self.attempt

    def longest(self, result: StepStatus) -> Millis:
        """Return the longest time from the end of the step's delay until it has this result."""
        if self.is_open_ended:
            return math.inf
        planning = self.before_last_attempt + self.success if self.is_planned else 0
        return planning + self.before_last_attempt + self.last_attempt(result)


def limits_of(step: Step, *, can_be_stopped: bool = False) -> StepLimits:
    """Return the limits of any step but one that runs a nested chain."""
    pauses, timeout = step.pause or step.pause_before, millis(step.timeout)
    if step.skip or step.handler == "notify":
        return StepLimits(pauses=pauses)
    if not step.needs_process:
        return StepLimits(timeout, timeout, timeout, retry_delays(step), pauses=pauses)
    grace, split = millis(step.stop_grace), step.partition
    # A stop just before the timeout leaves the step its grace to end in any way, and so does a commit under way.
    success = timeout + grace if can_be_stopped or step.sql else timeout
    return StepLimits(
        success=success,
        failure=timeout + grace if can_be_stopped else timeout,
        attempt=timeout + grace,
        retry_delays=retry_delays(step),
        stop=grace,
        takes_slot=True,
        pool=step.pool,
        parts=_most_parts(step),
        parts_at_once=(split and split.max_parallel) or math.inf,
        is_planned=bool(split and not split.values),
        pauses=pauses,
    )


def nested_limits(
    step: Step, success: Millis, failure: Millis, stop: Millis, *, can_be_stopped: bool
) -> StepLimits:
    """Return the limits of a `chain` step, given how long its chain can take to succeed, to fail and to stop."""
    cut_off = millis(step.timeout) + stop
    may_be_cut_off = can_be_stopped or success > millis(step.timeout)
    one = StepLimits(
        success=min(success, cut_off),
        failure=min(failure, cut_off),
        attempt=min(max(success, failure) if may_be_cut_off else failure, cut_off),
        retry_delays=retry_delays(step),
        stop=stop,
        pauses=step.pause or step.pause_before,
    )
    return _with_parts(step, one) if step.partition else one


def _with_parts(step: Step, one: StepLimits) -> StepLimits:
    """Return the limits of a partitioned `chain` step, as of one attempt that holds all the nested runs."""
    parts, last = nested_parts(step), max(one.success, one.failure, one.attempt)
    stop = one.stop if parts < math.inf else max(one.stop, millis(step.stop_grace))
    length = one.before_last_attempt + last
    if parts == math.inf:
        return StepLimits(math.inf, math.inf, math.inf, stop=stop, parts=parts, pauses=one.pauses)
    if (turns := nested_turns(step)) > 1:
        # A part gives up its place for each retry, and may then find all the others before it.
        length *= turns + bool(step.retries)
    return StepLimits(length, length, length, stop=stop, pauses=one.pauses)


def nested_parts(step: Step) -> float:
    """Return how many nested runs a `chain` step has. Parts that a process must plan count as without limit."""
    return _most_parts(step) if not step.partition or step.partition.values else math.inf


def nested_turns(step: Step) -> int:
    """Return how many of a `chain` step's nested runs are known to come one after another."""
    parts, at_once = nested_parts(step), step.partition and step.partition.max_parallel
    return math.ceil(parts / at_once) if at_once and parts < math.inf else 1


def retry_delays(step: Step) -> tuple[Millis, ...]:
    return tuple(millis(step.delay_before_retry(failures + 1)) for failures in range(step.retries))


def _most_parts(step: Step) -> float:
    if (split := step.partition) is None:
        return 1
    return split.most_parts or math.inf
