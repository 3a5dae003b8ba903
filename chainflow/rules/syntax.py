"""This is the syntax tree of rules. Steps are named as the chain declares them, and `str` gives rule text back."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from chainflow.protocols.states import COMPLETED, StepState, StepStatus
from chainflow.rules.sql_expressions import Attribute, Expression, Subquery, Sysdate, walk
from chainflow.rules.sql_functions import COMPARISONS as COMPARISONS

# SQL's three values: None is unknown.
Truth = bool | None

STATE_WORDS: dict[str, frozenset[StepState]] = {
    "SUCCEEDED": frozenset({StepState.SUCCEEDED}),
    "FAILED": frozenset({StepState.FAILED}),
    "STOPPED": frozenset({StepState.STOPPED}),
    "COMPLETED": COMPLETED,
}
_RESERVED = frozenset({"TRUE", "FALSE", "NOT", "AND", "OR", "ANY", "ALL", "OTHERWISE", "SELECT", "WITH"})
_PLAIN_NAME = re.compile(r"[^\W\d][\w$]*")


def quoted(step: str) -> str:
    """Return the step's name as a rule must spell it."""
    return step if _PLAIN_NAME.fullmatch(step) and step.upper() not in _RESERVED else f'"{step}"'


def _among(texts: Sequence[str]) -> str:
    literals = ", ".join("'" + text.replace("'", "''") + "'" for text in texts)
    return f"= {literals}" if len(texts) == 1 else f"IN ({literals})"


@dataclass(frozen=True, slots=True)
class Constant:
    """This is TRUE or FALSE."""

    value: bool

    def __str__(self) -> str:
        return "TRUE" if self.value else "FALSE"


@dataclass(frozen=True, slots=True)
class StateIn:
    """This tests a step's state, as in `load SUCCEEDED`."""

    step: str
    states: frozenset[StepState]

    def holds(self, status: StepStatus) -> Truth:
        return status.state in self.states

    @property
    def word(self) -> str | None:
        """Return the chain form's word for these states, if it has one."""
        return next((word for word, states in STATE_WORDS.items() if states == self.states), None)

    def __str__(self) -> str:
        if self.word:
            return f"{quoted(self.step)} {self.word}"
        return f":{quoted(self.step)}.state {_among(sorted(self.states))}"


@dataclass(frozen=True, slots=True)
class CodeCompare:
    """This compares a step's error code, as in `load ERROR_CODE > 4`."""

    step: str
    comparison: str
    code: int

    def holds(self, status: StepStatus) -> Truth:
        if status.error_code is None:
            return None
        return COMPARISONS[self.comparison](status.error_code, self.code)

    def __str__(self) -> str:
        return f"{quoted(self.step)} ERROR_CODE {self.comparison} {self.code}"


@dataclass(frozen=True, slots=True)
class CodeIn:
    """This tests a step's error code against a list."""

    step: str
    codes: tuple[int, ...]

    def holds(self, status: StepStatus) -> Truth:
        return None if status.error_code is None else status.error_code in self.codes

    def __str__(self) -> str:
        return f"{quoted(self.step)} ERROR_CODE IN ({', '.join(map(str, self.codes))})"


@dataclass(frozen=True, slots=True)
class ExitStatusIn:
    """This tests a step's exit status. `texts` are in upper case, since case is ignored."""

    step: str
    texts: tuple[str, ...]

    def holds(self, status: StepStatus) -> Truth:
        return None if status.exit_status is None else status.exit_status.upper() in self.texts

    def __str__(self) -> str:
        return f"{quoted(self.step)} EXIT_STATUS {_among(self.texts)}"


@dataclass(frozen=True, slots=True)
class OutsideFact:
    """An outside fact tests a parameter, a time or a table. The steps' results do not settle its truth."""

    test: Expression
    text: str = field(compare=False)
    # How its negation reads, where that is better than NOT (...).
    opposite: str | None = field(default=None, compare=False)

    @property
    def steps(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(part.step for part in walk(self.test) if isinstance(part, Attribute)))

    @property
    def is_polled(self) -> bool:
        """Return whether it can change while no step does."""
        return any(isinstance(part, Sysdate | Subquery) for part in walk(self.test))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Not:
    """This is SQL's NOT: it is unknown if its operand is."""

    operand: "Condition"

    def __str__(self) -> str:
        if isinstance(self.operand, StateIn) and self.operand.word:
            return f"{quoted(self.operand.step)} NOT {self.operand.word}"
        if isinstance(self.operand, OutsideFact) and self.operand.opposite:
            return self.operand.opposite
        return f"NOT ({self.operand})"


@dataclass(frozen=True, slots=True)
class And:
    """This is SQL's AND: it is false if any operand is, even if others are unknown."""

    operands: tuple["Condition", ...]

    def __str__(self) -> str:
        return " AND ".join(map(_bracketed, self.operands))


@dataclass(frozen=True, slots=True)
class Or:
    """This is SQL's OR: it is true if any operand is, even if others are unknown."""

    operands: tuple["Condition", ...]

    def __str__(self) -> str:
        return " OR ".join(map(_bracketed, self.operands))


StepTest = StateIn | CodeCompare | CodeIn | ExitStatusIn
Condition = Constant | StepTest | OutsideFact | Not | And | Or
_Test = StepTest | OutsideFact
ConditionLiteral = tuple[_Test, bool]


@dataclass(frozen=True, slots=True)
class Otherwise:
    """OTHERWISE stands in place of a condition: its rule fires only where the run would stall."""

    def __str__(self) -> str:
        return "OTHERWISE"


@dataclass(frozen=True, slots=True)
class Start:
    """This action starts those of its steps that have not started, after the delay."""

    steps: tuple[str, ...]
    delay: timedelta = timedelta()

    def __str__(self) -> str:
        minutes, seconds = divmod(int(self.delay.total_seconds()), 60)
        after = f"AFTER {minutes // 60:02}:{minutes % 60:02}:{seconds:02} " if self.delay else ""
        return f"{after}START {', '.join(map(quoted, self.steps))}"


@dataclass(frozen=True, slots=True)
class Stop:
    """This action stops those of its steps that have started and not completed."""

    steps: tuple[str, ...]

    def __str__(self) -> str:
        return f"STOP {', '.join(map(quoted, self.steps))}"


@dataclass(frozen=True, slots=True)
class End:
    """This action ends the run with `code` or, if `code_of` names a step, with that step's code."""

    code: int = 0
    code_of: str | None = None

    def __str__(self) -> str:
        if self.code_of:
            return f"END {quoted(self.code_of)}.ERROR_CODE"
        return f"END {self.code}" if self.code else "END"


Action = Start | Stop | End


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """A rule is a condition and an action. Two that read the same are still two, so they compare by identity."""

    condition: Condition | Otherwise
    action: Action
    line: int = 0
    column: int = 1
    # As the author wrote them, where the rule was read from text.
    written: tuple[str, str] | None = None
    comment: str | None = None

    @property
    def condition_text(self) -> str:
        return self.written[0] if self.written else str(self.condition)

    @property
    def action_text(self) -> str:
        return self.written[1] if self.written else str(self.action)

    def __str__(self) -> str:
        return f"{self.condition_text} -> {self.action_text}"


@dataclass(frozen=True, slots=True)
class RuleSet:
    """A rule set is a chain's steps and rules in file order: all that deciding and proving need to know."""

    steps: tuple[str, ...]
    rules: tuple[Rule, ...]
    # These succeed as soon as they are started.
    skipped: frozenset[str] = frozenset()
    # Whether there is an evaluation interval.
    polls: bool = False


def negated(condition: Condition) -> Condition:
    return condition.operand if isinstance(condition, Not) else Not(condition)


def combined(operator: type[And | Or], operands: Sequence[Condition]) -> Condition:
    return operands[0] if len(operands) == 1 else operator(tuple(operands))


def step_tests(condition: Condition | Otherwise) -> Iterator[StepTest]:
    return (test for test, _ in literals(condition) if isinstance(test, StepTest))


def outside_facts(condition: Condition | Otherwise) -> Iterator[OutsideFact]:
    return (test for test, _ in literals(condition) if isinstance(test, OutsideFact))


def facts_of(rule_set: RuleSet) -> list[OutsideFact]:
    """Return the outside facts in the order by which people refer to them: fact1, fact2 and so on."""
    return list(dict.fromkeys(fact for rule in rule_set.rules for fact in outside_facts(rule.condition)))


def literals(condition: Condition | Otherwise, wanted: bool = True) -> Iterator[ConditionLiteral]:
    """Yield each test in the condition, with the value of it that helps the condition to be `wanted`."""
    if isinstance(condition, _Test):
        yield condition, wanted
    elif isinstance(condition, Not):
        yield from literals(condition.operand, not wanted)
    elif isinstance(condition, And | Or):
        for operand in condition.operands:
            yield from literals(operand, wanted)


def in_sql_form(condition: Condition) -> str:
    """Write the whole condition in the SQL form, since Oracle does not mix its two forms."""
    match condition:
        case And(operands) | Or(operands):
            parts = (f"({in_sql_form(p)})" if isinstance(p, And | Or) else in_sql_form(p) for p in operands)
            return f" {type(condition).__name__.upper()} ".join(parts)
        case Not(operand) if not isinstance(operand, OutsideFact):
            return f"NOT ({in_sql_form(operand)})"
        case StateIn(step, states) if condition.word:
            test = "completed = 'TRUE'" if len(states) > 1 else f"state = '{condition.word}'"
            return f":{quoted(step)}.{test}"
        case CodeCompare(step, comparison, code):
            return f":{quoted(step)}.error_code {comparison} {code}"
        case CodeIn(step, codes):
            return f":{quoted(step)}.error_code IN ({', '.join(map(str, codes))})"
    return str(condition)


def _bracketed(operand: Condition) -> str:
    return f"({operand})" if isinstance(operand, And | Or) else str(operand)
