"""Describe the rules that have not fired, and what each still needs, for a real run or a simulated one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from chainflow.api.serialize import Hidden
from chainflow.protocols.states import COMPLETED, StepState, StepStatus

if TYPE_CHECKING:
    from chainflow.rules.explain import UnsatisfiedRule


class UnmetCondition(NamedTuple):
    """Says what one part of a rule's condition wants and, if it is about a step, how that step stands."""

    wanted: str
    actual: str | None
    step_state: Hidden[StepState | None]
    step: Hidden[str | None] = None


@dataclass(frozen=True)
class UnmetRuleReport:
    """Quotes a rule that has not fired, with the parts of its condition that are not true."""

    line: int
    rule: str
    parts: list[UnmetCondition]


def describe_unmet(
    rules: Iterable["UnsatisfiedRule"], status_of: Callable[[str], StepStatus]
) -> list[UnmetRuleReport]:
    def condition(wanted: object, step: str | None) -> UnmetCondition:
        if not step:
            return UnmetCondition(str(wanted), None, None)
        return UnmetCondition(
            str(wanted), describe_status(step, status := status_of(step)), status.state, step
        )

    return [
        UnmetRuleReport(rule.line, str(rule), [condition(*part) for part in parts]) for rule, parts in rules
    ]


def describe_status(step: str, status: StepStatus) -> str:
    """Put a step's status in words, like "load FAILED with code 3"."""
    state, code, exit_status = status
    if state not in COMPLETED:
        return f"{step} is {state}"
    reported = "" if exit_status in ("COMPLETED", state.value) else f" ({exit_status})"
    return f"{step} {state}" + (f" with code {code}" if state is StepState.FAILED else "") + reported
