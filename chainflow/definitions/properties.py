"""Read the properties that an author claims of a chain, for `validate` to prove."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from chainflow.definitions.document import Document, Path
from chainflow.definitions.fields import AnyCase, Duration, OneOrMany, Text
from chainflow.definitions.model import Mistake, Model
from chainflow.protocols.errors import Problem, suggest
from chainflow.protocols.formats import read_duration
from chainflow.rules.parsing.parser import RuleParser
from chainflow.rules.parsing.splitter import without_comments
from chainflow.rules.step_names import StepNames
from chainflow.rules.syntax import Condition, Constant, Otherwise, outside_facts

SILENCEABLE = (
    "stall-if-stopped",
    "nested-stall",
    "ends-at-start",
    "never-starts",
    "never-fires",
    "never-succeeds",
    "cuts-off",
    "ends-disagree",
    "hidden-failure",
    "race",
    "no-interval",
    "endless-poll",
    "endless-wait",
    "too-few-approvers",
    "disabled-program",
    "shared-identity",
    "identifying-total",
    "stays-literal",
    "unsuitable-default",
    "not-found",
    "need-disabled",
    "need-timeout",
    "need-unproved",
    "unchecked",
)
MAX_NEVER_TOGETHER = 100
_FORMS = ({"never_start", "unless"}, {"never_together"}, {"if_", "then"}, {"ends_within"})
_HOW_TO_WRITE = (
    "a property is {never_start: STEP, unless: CONDITION}, {never_together: [STEP, STEP]},"
    " {if: CONDITION, then: CONDITION} or {ends_within: 4h}."
)


def _check_silenceable(code: str) -> str:
    if code == "stall":
        raise ValueError("a stall cannot be silenced. If it is intended, write 'on_stall: wait'.")
    if code not in SILENCEABLE:
        raise ValueError(f"no finding '{code}' can be silenced. {suggest(code, SILENCEABLE, 'codes')}")
    return code


Code = Annotated[
    str, AnyCase, AfterValidator(_check_silenceable), WithJsonSchema({"enum": list(SILENCEABLE)})
]


class Claim(Model):
    """A property as it is written."""

    never_start: Text | None = Field(None, description="A step that starts only while `unless` is true.")
    unless: Text | None = Field(None, description="A condition, as in a rule.")
    never_together: list[Text] | None = Field(None, description="Steps of which at most one is ever active.")
    if_: Text | None = Field(
        None, alias="if", description="If this is true when the run is over, so is `then`."
    )
    then: Text | None = None
    ends_within: Duration | None = Field(None, description="The longest that a run may take, from its start.")

    @model_validator(mode="before")
    @classmethod
    def _reject_plain_text(cls, written: Any) -> Any:
        if isinstance(written, str):
            raise Mistake(_HOW_TO_WRITE)
        return written

    @model_validator(mode="after")
    def _check_one_form(self) -> Self:
        if self.model_fields_set not in _FORMS:
            raise Mistake(_HOW_TO_WRITE)
        return self


class Checks(Model):
    """These are the keys of a chain file that only `validate` reads."""

    silence: Annotated[list[Code], OneOrMany] = Field([], description="Codes of findings not to report.")
    properties: list[Claim] = Field([], description="What `validate` must prove of every run.")


@dataclass(frozen=True)
class NeverStartUnless:
    """The step starts only while the guard is true."""

    step: str
    guard: Condition


@dataclass(frozen=True)
class NeverTogether:
    """At most one of these steps is active at any time."""

    steps: tuple[str, ...]


@dataclass(frozen=True)
class IfThen:
    """If the premise is true when the run ends, so is the conclusion."""

    premise: Condition
    conclusion: Condition


@dataclass(frozen=True)
class EndsWithin:
    """No run takes longer than this."""

    span: timedelta


OrderProperty = NeverStartUnless | NeverTogether | IfThen
Property = OrderProperty | EndsWithin


def read_properties(document: Document, steps: Sequence[str]) -> tuple[dict[int, Property], list[Problem]]:
    """Return the properties by their index, and the problems with their names and conditions.

    One that has the wrong shape is passed over, since the schema reports it.
    """
    written = document.data.get("properties") if isinstance(document.data, dict) else None
    if not isinstance(written, list):
        return {}, []
    reader = _PropertyReader(document, steps)
    found = {index: reader.read(("properties", index), keys) for index, keys in enumerate(written)}
    return {index: claim for index, claim in found.items() if claim}, reader.problems


class _PropertyReader:
    def __init__(self, document: Document, steps: Sequence[str]) -> None:
        self._document = document
        self._names = StepNames(steps)
        self._rules = RuleParser(steps)
        self.problems: list[Problem] = []

    def read(self, path: Path, keys: Any) -> Property | None:
        match keys:
            case {"never_start": str(step), "unless": str(guard)}:
                return NeverStartUnless(
                    self._step((*path, "never_start"), step), self._condition((*path, "unless"), guard)
                )
            case {"if": str(premise), "then": str(conclusion)}:
                return IfThen(
                    self._condition((*path, "if"), premise), self._condition((*path, "then"), conclusion)
                )
            case {"never_together": list(names)} if all(isinstance(name, str) for name in names):
                return self._never_together((*path, "never_together"), names)
            case {"ends_within": str(span)}:
                with suppress(ValueError):
                    return EndsWithin(read_duration(span))
        return None

    def _never_together(self, path: Path, names: list[str]) -> NeverTogether:
        steps = tuple(dict.fromkeys(self._step((*path, n), name) for n, name in enumerate(names)))
        if not 2 <= len(steps) <= MAX_NEVER_TOGETHER:
            self._add_problem(
                path,
                f"'never_together' wants 2 to {MAX_NEVER_TOGETHER} different steps, but got {len(steps)}.",
            )
        return NeverTogether(steps)

    def _step(self, path: Path, name: str) -> str:
        if (declared := self._names.find(name)) is None:
            self._add_problem(path, self._names.unknown_message(name))
        return declared or name

    def _condition(self, path: Path, text: str) -> Condition:
        bare = without_comments(text).rstrip()
        rules, mistakes = self._rules.read(f"{bare} -> END")
        for mistake in mistakes:
            if mistake.offset < len(bare):
                self._add_problem(path, str(mistake), mistake.offset, mistake.width)
            else:
                self._add_problem(
                    path, f"'{bare}' is not a whole condition. Write one like 'load SUCCEEDED'."
                )
        match [rule.condition for rule in rules]:
            case _ if mistakes:
                pass
            case [condition] if not isinstance(condition, Otherwise) and not any(outside_facts(condition)):
                return condition
            case _:
                self._add_problem(
                    path,
                    "a property wants one condition on steps, like 'load SUCCEEDED', with no outside fact.",
                )
        return Constant(True)

    def _add_problem(self, path: Path, message: str, offset: int = 0, width: int = 0) -> None:
        self.problems.append(Problem(self._document.value_position(path, offset, width), message))
