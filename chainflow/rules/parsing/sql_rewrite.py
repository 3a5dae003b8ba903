"""Rewrite a test of the SQL form as ordinary step tests wherever it is one, so that the proof stays exact."""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import count
from typing import NamedTuple

from chainflow.protocols.errors import suggest
from chainflow.protocols.states import COMPLETED, StepState, StepStatus
from chainflow.rules import sql_functions
from chainflow.rules.facts import FactContext, FactQuery, evaluate
from chainflow.rules.sql_expressions import (
    Attribute,
    Expression,
    Parameter,
    SqlCall,
    SqlLiteral,
    Subquery,
    Sysdate,
    Value,
    walk,
)
from chainflow.rules.syntax import (
    And,
    CodeCompare,
    CodeIn,
    Condition,
    Constant,
    ExitStatusIn,
    Not,
    Or,
    OutsideFact,
    StateIn,
    negated,
)

# To the rules, a step that waits for a retry is RUNNING.
_STATES = tuple(state for state in StepState if state is not StepState.RETRY_SCHEDULED)
_WORDS = {"state": [state.value for state in _STATES], "completed": ["TRUE", "FALSE"]}
_KNOWN_ONCE_COMPLETED = ("error_code", "exit_status", "end_date", "duration")
_MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
# A test and its opposite are one fact, so that the proof knows that they cannot both be false.
_POSITIVE = {"!=": "=", "<=": ">", ">=": "<"}
_COUNT = re.compile(r"SELECT\s+COUNT\s*\([^()]*\)\s*FROM\b", re.IGNORECASE)
_SAMPLE_TIME = datetime(2000, 1, 1, tzinfo=UTC)


class _SampleStep(NamedTuple):
    status: StepStatus
    started_at: datetime | None = None
    ended_at: datetime | None = None


def rewrite_test(test: SqlCall, text: str, opposite: str) -> Condition:
    """Return the test as step tests if it can be, or else as an outside fact whose negation reads `opposite`.

    Raises ValueError for a test that could never be evaluated.
    """
    test = _normalised(test)
    _check_on_samples(test)
    if (exact := _as_step_test(test)) is not None:
        return exact
    if test.name in _POSITIVE:
        return Not(OutsideFact(SqlCall(_POSITIVE[test.name], test.arguments), opposite, text))
    return OutsideFact(test, text, opposite)


def add_guards(condition: Condition, wanted: bool = True) -> Condition:
    """Spell out that a fact about a step's end or start is unknown until then, and so cannot help its rule.

    The rule fires exactly as before, but now the proof and the search for dead ends can see why.
    """
    match condition:
        case OutsideFact():
            guards = tuple(dict.fromkeys(_guards(condition.test)))
            if not guards:
                return condition
            return And((*guards, condition)) if wanted else Or((*map(negated, guards), condition))
        case Not(operand):
            return Not(add_guards(operand, not wanted))
        case And(operands) | Or(operands):
            return type(condition)(tuple(add_guards(operand, wanted) for operand in operands))
    return condition


def _guards(expression: Expression) -> Iterator[Condition]:
    match expression:
        case Attribute(step, "start_date"):
            yield Not(StateIn(step, frozenset({StepState.NOT_STARTED})))
        case Attribute(step, name) if name in _KNOWN_ONCE_COMPLETED:
            yield StateIn(step, COMPLETED)
        case SqlCall("IN", (_, Subquery(rows=None))):
            pass  # Even NULL is not among no rows.
        case SqlCall("IN" | "BETWEEN", (item, *_)):
            yield from _guards(item)
        case SqlCall(name, arguments) if name not in sql_functions.ACCEPTS_NULL:
            for argument in arguments:
                yield from _guards(argument)


def _normalised(test: SqlCall) -> SqlCall:
    """Fold the test's constants and put them on the right, and give each test of a count one spelling."""
    name, arguments = test.name, tuple(map(_fold_constant, test.arguments))
    if name in _MIRRORED and isinstance(arguments[0], SqlLiteral):
        name, arguments = _MIRRORED[name], arguments[::-1]
    match arguments:
        case (Subquery(sql) as rows, SqlLiteral(Fraction() as limit)) if name in _MIRRORED and _COUNT.match(
            sql
        ):
            if f"{name} {limit}" in ("!= 0", ">= 1", "= 0", "< 1"):
                return SqlCall(">" if name in ("!=", ">=") else "<=", (rows, SqlLiteral(Fraction())))
        case (Attribute(_, "duration"), SqlLiteral(Fraction()), *_) if isinstance(
            _first_non_attribute(test), SqlLiteral
        ):
            raise ValueError("a duration is an interval, not a number. Write it like INTERVAL '90' SECOND.")
        case (Attribute(_, "state" | "completed" | "exit_status") as attribute, *rest):
            return SqlCall(name, (attribute, *(_checked_word(attribute, word, name) for word in rest)))
    return SqlCall(name, arguments)


def _first_non_attribute(test: SqlCall) -> Expression:
    return next(argument for argument in test.arguments if not isinstance(argument, Attribute))


def _checked_word(attribute: Attribute, word: Expression, operation: str) -> Expression:
    if not isinstance(word, SqlLiteral):
        return word
    text, words = sql_functions.as_text(word.value).upper(), _WORDS.get(attribute.name)
    if words and text not in words and operation != "LIKE":
        raise ValueError(
            f"a step's {attribute.name} is never '{text[:60]}'. {suggest(text, words, 'values')}"
        )
    return SqlLiteral(text)


def _fold_constant(expression: Expression) -> Expression:
    if isinstance(expression, SqlCall) and not _inputs(expression):
        return SqlLiteral(_value_with(expression, {}))
    return expression


def _inputs(expression: Expression) -> list[Expression]:
    return [part for part in walk(expression) if isinstance(part, Attribute | Parameter | Sysdate | Subquery)]


def _value_with(expression: Expression, states: Mapping[str, StepState]) -> Value:
    return evaluate(
        expression, FactContext({}, lambda step: _SampleStep(StepStatus(states[step])), _SAMPLE_TIME), {}
    )


def _check_on_samples(test: SqlCall) -> None:
    """Evaluate the test on sample values, so that a wrong date format or type fails now and not in a run."""
    times = (_SAMPLE_TIME - timedelta(seconds=n * n) for n in count(1))

    def step(_: str) -> _SampleStep:
        return _SampleStep(StepStatus(StepState.FAILED, 1), ended_at=next(times), started_at=next(times))

    inputs = _inputs(test)
    context = FactContext(
        {part.name: None for part in inputs if isinstance(part, Parameter)}, step, _SAMPLE_TIME
    )
    try:
        evaluate(test, context, {FactQuery(part): () for part in inputs if isinstance(part, Subquery)})
    except ValueError as error:
        raise ValueError(f"this test cannot be worked out: {error}") from None


def _as_step_test(test: SqlCall) -> Condition | None:
    inputs = _inputs(test)
    steps = list(dict.fromkeys(part.step for part in inputs if isinstance(part, Attribute)))
    if len(steps) <= 2 and all(isinstance(part, Attribute) and part.name in _WORDS for part in inputs):
        return _by_state(test, steps, {})
    left, *rest = test.arguments
    values = [part.value for part in rest if isinstance(part, SqlLiteral)]
    if len(values) < len(rest):
        return None
    match left:
        case Attribute(step, name) if name in _KNOWN_ONCE_COMPLETED and test.name == "IS NULL":
            return Not(StateIn(step, COMPLETED))
        case Attribute(step, "error_code"):
            return _code_test(step, test.name, values)
        case Attribute(step, "exit_status") if test.name in ("=", "!=", "IN"):
            among = ExitStatusIn(step, tuple(sql_functions.as_text(value).upper() for value in values))
            return Not(among) if test.name == "!=" else among
        case SqlCall(
            "NVL" | "COALESCE", (Attribute(step, "error_code" | "exit_status") as known, SqlLiteral(fallback))
        ):
            if (if_completed := _as_step_test(SqlCall(test.name, (known, *rest)))) is None:
                return None
            if sql_functions.apply_operation(test.name, fallback, *values):
                return Or((Not(StateIn(step, COMPLETED)), if_completed))
            return And((StateIn(step, COMPLETED), if_completed))
    return None


def _by_state(test: SqlCall, steps: list[str], states: dict[str, StepState]) -> Condition:
    """Turn a test of states into state tests, by trying it on each of a step's few states."""
    if not steps:
        return Constant(bool(_value_with(test, states)))
    cases: dict[Condition, set[StepState]] = {}
    for state in _STATES:
        cases.setdefault(_by_state(test, steps[1:], {**states, steps[0]: state}), set()).add(state)
    if len(cases) == 1:
        return next(iter(cases))
    choices = tuple(
        _state_in(steps[0], group) if rest == Constant(True) else And((_state_in(steps[0], group), rest))
        for rest, group in cases.items()
        if rest != Constant(False)
    )
    return Or(choices) if len(choices) > 1 else choices[0]


def _state_in(step: str, states: set[StepState]) -> Condition:
    others = frozenset(_STATES) - states
    return Not(StateIn(step, others)) if len(others) < len(states) else StateIn(step, frozenset(states))


def _code_test(step: str, name: str, values: list[Value]) -> Condition | None:
    if name == "LIKE":
        return None
    numbers = [sql_functions.as_number(value) for value in values]
    codes = tuple(map(math.floor, numbers))
    if any(number != code or abs(code) >= 2**31 for number, code in zip(numbers, codes, strict=True)):
        raise ValueError(f"an error code is a whole number of at most {2**31 - 1}.")
    if name == "BETWEEN":
        return And((CodeCompare(step, ">=", codes[0]), CodeCompare(step, "<=", codes[1])))
    return CodeIn(step, codes) if name == "IN" else CodeCompare(step, name, codes[0])
