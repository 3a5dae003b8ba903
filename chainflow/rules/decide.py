"""Decide what a run does next. The engine, the simulator and the proof all call this one function."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from chainflow.protocols.states import NO_USABLE_CODE, StepState, StepStatus
from chainflow.rules.polling import could_hold
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import End, Otherwise, Rule, Start

_SCHEDULED, _RUNNING = StepStatus(StepState.SCHEDULED), StepStatus(StepState.RUNNING)


class StartDecision(NamedTuple):
    """This rule starts this step, after the delay."""

    step: str
    rule: Rule
    delay: timedelta

    @property
    def status(self) -> StepStatus:
        """Return what the rules see of the step from now on."""
        return _SCHEDULED if self.delay else _RUNNING


class StopDecision(NamedTuple):
    """This rule stops this step."""

    step: str
    rule: Rule


class EndDecision(NamedTuple):
    """This rule ends the run with this code."""

    code: int
    rule: Rule


@dataclass(frozen=True, slots=True)
class Decision:
    """A decision ends the run, reports a stall, polls, or starts and stops some steps (perhaps none)."""

    starts: tuple[StartDecision, ...] = ()
    stops: tuple[StopDecision, ...] = ()
    end: EndDecision | None = None
    stalled: bool = False
    # Nothing is active, but a later reading of the outside facts can still move the run on.
    polling: bool = False


_NOTHING_TO_DO = Decision()


def decide(snapshot: Snapshot, *, despite_pauses: bool = False) -> Decision:
    """Evaluate every rule against one snapshot, changing nothing."""
    if snapshot.true_ends:
        true_ends = sorted(snapshot.true_ends, key=snapshot.order.__getitem__)
        return Decision(end=_end_decision(true_ends, snapshot))
    if snapshot.active and not snapshot.startable and not snapshot.stoppable:
        return _NOTHING_TO_DO
    starts = tuple(_start_decision(step, snapshot) for step in snapshot.in_file_order(snapshot.startable))
    stops = tuple(
        StopDecision(step, min(snapshot.true_stops[step], key=snapshot.order.__getitem__))
        for step in snapshot.in_file_order(snapshot.stoppable)
    )
    if starts or stops:
        return Decision(starts, stops)
    if _is_worth_polling(snapshot):
        return Decision(polling=True)
    # A paused step waits for an operator, and OTHERWISE must not take the run out of their hands.
    if snapshot.otherwise and (despite_pauses or not snapshot.paused):
        return Decision(end=_end_decision(snapshot.otherwise, snapshot))
    return Decision(stalled=True)


def apply(decision: Decision, snapshot: Snapshot) -> None:
    """Bring the snapshot to where the decision's starts and stops leave it."""
    for start in decision.starts:
        snapshot[start.step] = start.status
    for stop in decision.stops:
        snapshot.mark_stopping(stop.step)


def _is_worth_polling(snapshot: Snapshot) -> bool:
    return snapshot.rule_set.polls and any(
        not isinstance(rule.condition, Otherwise)
        and snapshot.would_act(rule)
        and could_hold(rule.condition, snapshot)
        for rule in snapshot.polled_rules
    )


def _start_decision(step: str, snapshot: Snapshot) -> StartDecision:
    delay, _, rule = min(
        (rule.action.delay, snapshot.order[rule], rule)
        for rule in snapshot.true_starts[step]
        if isinstance(rule.action, Start)
    )
    return StartDecision(step, rule, timedelta() if step in snapshot.rule_set.skipped else delay)


def _end_decision(rules: list[Rule], snapshot: Snapshot) -> EndDecision:
    ends = [EndDecision(end_code(r.action, snapshot), r) for r in rules if isinstance(r.action, End)]
    return next((end for end in ends if end.code), ends[0])


def end_code(end: End, snapshot: Snapshot) -> int:
    if end.code_of is None:
        return end.code
    code = snapshot[end.code_of].error_code
    return NO_USABLE_CODE if code is None else code
