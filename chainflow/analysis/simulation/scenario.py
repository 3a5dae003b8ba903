"""Describe what is to happen in a simulated run, and read and write that as command-line arguments."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from chainflow.analysis.simulation.replay import DelayOver, FactChange, Poll
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.formats import read_exit_status
from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.parsing.parser import MAX_CODE
from chainflow.rules.step_names import StepNames
from chainflow.rules.syntax import OutsideFact, RuleSet, facts_of

TRUTH_BY_WORD = {"true": True, "false": False}
WORD_BY_TRUTH = {truth: word for word, truth in TRUTH_BY_WORD.items()}
_ITEM = re.compile(r'(?:"[^"]*"|[^,])+')
_FACT_CHANGE = re.compile(r"fact(\d{1,9})=(true|false)", re.IGNORECASE)


class CompleteStep(NamedTuple):
    """At this point in the order, the step completes with the scenario's outcome for it."""

    step: str


OrderItem = CompleteStep | DelayOver | FactChange | Poll


@dataclass(frozen=True)
class Scenario:
    """A scenario gives the outcomes, facts and order of a simulated run.

    A step with no outcome here succeeds, or is STOPPED if a rule stops it. A fact that is not here is false.
    """

    outcomes: Mapping[str, StepStatus] = field(default_factory=dict)
    # Nested chains that stall. If a rule then stops one, it gets its outcome after all.
    stalls: Collection[str] = ()
    facts: Mapping[OutsideFact, bool] = field(default_factory=dict)
    order: Sequence[OrderItem] = ()


def read_scenario(
    rule_set: RuleSet,
    *,
    fail: Mapping[str, int] = {},
    stop: Collection[str] = (),
    succeed: Collection[str] = (),
    stall: Collection[str] = (),
    exit_status: Mapping[str, str] = {},
    facts: Mapping[str, bool] = {},
    order: Sequence[str] = (),
) -> Scenario:
    """Build a scenario from names and texts as a person typed them. Raises BadInput."""
    reader = _ScenarioReader(rule_set)
    reported = {reader.unskipped_step(name): _exit_status(text) for name, text in exit_status.items()}
    outcomes: dict[str, StepStatus] = {}
    for name, status in (
        *((name, StepStatus.failed(_code(name, code))) for name, code in fail.items()),
        *((name, StepStatus.stopped()) for name in stop),
        *((name, StepStatus.succeeded()) for name in succeed),
    ):
        step = reader.step(name) if status.state is StepState.SUCCEEDED else reader.unskipped_step(name)
        if outcomes.setdefault(step, status) != status:
            raise BadInput(f"'{step}' is given two different outcomes. Choose one.")
    for step, text in reported.items():
        outcomes[step] = outcomes.get(step, StepStatus.succeeded())._replace(exit_status=text)
    return Scenario(
        outcomes,
        tuple(map(reader.unskipped_step, stall)),
        dict(reader.fact(text, truth) for text, truth in facts.items()),
        tuple(map(reader.item, order)),
    )


def split_order(text: str) -> list[str]:
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def format_scenario(scenario: Scenario, rule_set: RuleSet) -> Iterator[str]:
    """Yield the arguments of `chainflow simulate` that give this scenario."""
    for step, status in scenario.outcomes.items():
        if status.state is StepState.FAILED:
            code = "" if status.error_code == 1 else f"={status.error_code}"
            yield from ("--fail", _quoted(step) + code)
        elif status.state is StepState.STOPPED:
            yield from ("--stop", _quoted(step))
        elif status == StepStatus.succeeded():
            yield from ("--succeed", _quoted(step))
        if status.exit_status != ("COMPLETED" if status.state is StepState.SUCCEEDED else status.state):
            yield from ("--exit-status", f"{_quoted(step)}={status.exit_status}")
    for step in scenario.stalls:
        yield from ("--stall", _quoted(step))
    for fact, truth in scenario.facts.items():
        yield from ("--fact", f"{fact}={WORD_BY_TRUTH[truth]}")
    if scenario.order:
        facts = facts_of(rule_set)
        yield from ("--order", ",".join(format_order_item(item, facts) for item in scenario.order))


def format_order_item(item: OrderItem, facts: list[OutsideFact]) -> str:
    match item:
        case CompleteStep(step):
            return _quoted(step)
        case DelayOver(step):
            return f"{_quoted(step)}:running"
        case FactChange(fact, truth):
            return f"fact{facts.index(fact) + 1}={WORD_BY_TRUTH[truth]}"
    return ":poll"


def _quoted(step: str) -> str:
    return f'"{step}"' if re.search("[,:=]", step) else step


def _code(step: str, code: int) -> int:
    if not 0 < code <= MAX_CODE:
        raise BadInput(f"'{step}' cannot fail with code {code}. A failure's code is from 1 to {MAX_CODE}.")
    return code


def _exit_status(text: str) -> str:
    try:
        return read_exit_status(text)
    except ValueError as error:
        raise BadInput(str(error)) from None


class _ScenarioReader:
    def __init__(self, rule_set: RuleSet) -> None:
        self._names = StepNames(rule_set.steps)
        self._skipped = rule_set.skipped
        self._facts = facts_of(rule_set)

    def step(self, typed: str) -> str:
        name = typed.strip().strip('"')
        if (step := self._names.find(name)) is None:
            raise BadInput(self._names.unknown_message(name))
        return step

    def unskipped_step(self, typed: str) -> str:
        if (step := self.step(typed)) in self._skipped:
            raise BadInput(f"'{step}' has 'skip: true', so it can only succeed.")
        return step

    def item(self, typed: str) -> OrderItem:
        if typed.lower() == ":poll":
            return Poll()
        if typed.lower().endswith(":running"):
            return DelayOver(self.step(typed.rpartition(":")[0]))
        if change := _FACT_CHANGE.fullmatch(typed):
            return FactChange(*self.fact(f"fact{change[1]}", TRUTH_BY_WORD[change[2].lower()]))
        return CompleteStep(self.step(typed))

    def fact(self, typed: str, truth: bool) -> tuple[OutsideFact, bool]:
        """Find a fact by its text, its opposite's text, its number, or a part of its text that no other has."""
        for normalise in (str, _normalised):
            for number, fact in enumerate(self._facts, 1):
                if normalise(typed) in (normalise(fact.text), f"fact{number}"):
                    return fact, truth
                if fact.opposite and normalise(typed) == normalise(fact.opposite):
                    return fact, not truth
        found = [fact for fact in self._facts if _normalised(typed) in _normalised(fact.text)]
        if len(found) == 1:
            return found[0], truth
        choices = [
            f"\n  fact{n}: {fact}" for n, fact in enumerate(self._facts, 1) if fact in found or not found
        ]
        problem = "several outside facts match" if found else "no outside fact matches"
        known = f"Name one of:{listing(choices, most=20)}" if choices else "The rules have none."
        raise BadInput(f"{problem} '{typed}'. {known}")


def _normalised(text: str) -> str:
    return "".join(text.casefold().split())
