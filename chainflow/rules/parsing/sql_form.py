"""Parse the SQL form of conditions into expressions, recording each wrong name or value where it stands."""

import inspect
import re
from collections.abc import Collection
from datetime import timedelta
from fractions import Fraction
from typing import Any, NamedTuple

from lark import Token

from chainflow.protocols.errors import TextError, suggest
from chainflow.rules.parsing import sql_rewrite
from chainflow.rules.parsing.splitter import one_line
from chainflow.rules.sql_expressions import (
    ATTRIBUTES,
    Attribute,
    Expression,
    Parameter,
    SqlCall,
    SqlLiteral,
    Subquery,
    Sysdate,
)
from chainflow.rules.sql_functions import FUNCTIONS, UNITS, as_number, as_time, interval_of
from chainflow.rules.step_names import StepNames, fold_case
from chainflow.rules.syntax import Condition, Constant, negated

MAX_DEPTH = 100
_BIND_OR_QUOTED = re.compile(
    r"""'[^']*'|"[^"]*"|(?P<bind>(?<![:\w]):(?:(?:\w(?:[\w$]|-(?=\w))*|"[^"\n]+")\.\w+|[^\W\d]\w*))"""
)
_INTERVAL = re.compile(r"INTERVAL\s*'\s*([-+]?)([^']*)'\s*(\w+)(?:[\s\d(),]*TO\s+(\w+))?", re.IGNORECASE)
_OPPOSITES = {"=": "!=", "!=": "=", ">": "<=", "<=": ">", "<": ">=", ">=": "<"}


class _Operand(NamedTuple):
    """An operand is an expression with its place in the rule's text."""

    expression: Expression
    start: int
    end: int
    depth: int = 0


def operator_name(sign: Token) -> str:
    return "!=" if sign in ("<>", "^=") else str(sign)


def _at(token: Token, expression: Expression) -> _Operand:
    return _Operand(expression, token.start_pos or 0, token.end_pos or 0)


class SqlBuilder:
    """This has a method for each rule of the SQL form's grammar. `text` is the rule that is being parsed."""

    def __init__(self, names: StepNames, params: Collection[str] | None, has_connection: bool) -> None:
        self.text = ""
        self.errors: list[TextError] = []
        self._names = names
        self._params = params
        self._has_connection = has_connection

    def comparison(self, left: _Operand, sign: Token, right: _Operand) -> Condition:
        name = operator_name(sign)
        opposite = f"{self._text(left)} {_OPPOSITES[name]} {self._text(right)}"
        return self._test(self._call(name, left, right), opposite)

    def among(self, item: _Operand, negation: Token | None, opening: Token, *rest: Any) -> Condition:
        *choices, closing = rest
        listed = one_line(self.text[opening.start_pos : closing.end_pos])
        test = self._call("IN", item, *choices)._replace(end=closing.end_pos)
        return self._negatable(test, item, negation, f"IN {listed}")

    def among_rows(self, item: _Operand, negation: Token | None, token: Token) -> Condition:
        rows = self._subquery(token, None)
        return self._negatable(self._call("IN", item, rows), item, negation, f"IN {self._text(rows)}")

    def between(self, item: _Operand, negation: Token | None, low: _Operand, high: _Operand) -> Condition:
        rest = f"BETWEEN {self._text(low)} AND {self._text(high)}"
        return self._negatable(self._call("BETWEEN", item, low, high), item, negation, rest)

    def like(self, item: _Operand, negation: Token | None, *pattern: _Operand) -> Condition:
        rest = "LIKE " + " ESCAPE ".join(map(self._text, pattern))
        return self._negatable(self._call("LIKE", item, *pattern), item, negation, rest)

    def is_null(self, item: _Operand, negation: Token | None, null: Token) -> Condition:
        test, left = self._call("IS NULL", item)._replace(end=null.end_pos or 0), self._text(item)
        condition = self._test(test, f"{left} IS NOT NULL", f"{left} IS NULL")
        return negated(condition) if negation else condition

    def exists(self, word: Token, token: Token) -> Condition:
        test = self._call("EXISTS", self._subquery(token, 1))._replace(start=word.start_pos or 0)
        return self._test(test, f"NOT {self._text(test)}")

    def sum(self, result: _Operand, *rest: Any) -> _Operand:
        for sign, operand in zip(rest[::2], rest[1::2], strict=True):
            result = self._call(str(sign), result, operand)
        return result

    product = sum

    def signed(self, sign: Token, operand: _Operand) -> _Operand:
        return self._call(str(sign), _at(sign, SqlLiteral(Fraction())), operand)

    def bracketed(self, opening: Token, inner: _Operand, closing: Token) -> _Operand:
        return inner._replace(start=opening.start_pos or 0, end=closing.end_pos or 0)

    def function(self, word: Token, *rest: Any) -> _Operand:
        *arguments, closing = rest
        name = word.upper()
        call = self._call(name, *arguments)._replace(start=word.start_pos or 0, end=closing.end_pos)
        if name not in FUNCTIONS:
            advice = f"For the database's own, write a subquery: (SELECT {word}(...) FROM dual)."
            nearest = suggest(word, FUNCTIONS, "functions")
            self._reject(word, f"rules have no function '{word}'. {nearest} {advice}")
            return call
        try:
            inspect.signature(FUNCTIONS[name]).bind(*arguments)
        except TypeError as error:
            self._reject(
                call, f"{name} has too {'few' if 'missing' in str(error) else 'many'} arguments here."
            )
        return call

    def extract(self, word: Token, field: Token, source: _Operand, closing: Token) -> _Operand:
        call = self._call("EXTRACT", _at(field, SqlLiteral(field.upper())), source)
        return call._replace(start=word.start_pos or 0, end=closing.end_pos or 0)

    def number(self, token: Token) -> _Operand:
        return self._literal(token, as_number, str(token))

    def string(self, token: Token) -> _Operand:
        return _at(token, SqlLiteral(token[1:-1].replace("''", "'")))

    def boolean(self, token: Token) -> _Operand:
        return _at(token, SqlLiteral(token.upper() == "TRUE"))

    def date(self, token: Token) -> _Operand:
        return self._literal(token, as_time, token.split("'")[1])

    def interval(self, token: Token) -> _Operand:
        return self._literal(token, _interval, str(token))

    def clock(self, token: Token) -> _Operand:
        return _at(token, Sysdate())

    def bind(self, token: Token) -> _Operand:
        return _at(token, self._bind(token, token.start_pos or 0))

    def scalar(self, token: Token) -> _Operand:
        return self._subquery(token, 2)

    def _literal(self, token: Token, read: Any, text: str) -> _Operand:
        try:
            return _at(token, SqlLiteral(read(text)))
        except ValueError as error:
            self._reject(token, str(error))
            return _at(token, SqlLiteral(None))

    def _bind(self, text: str, offset: int) -> Parameter | Attribute:
        written, dot, attribute = text[1:].rpartition(".")
        if not dot:
            return self._parameter(attribute, offset + 1)
        name = written.strip('"')
        if (step := self._names.find(name)) is None:
            self.errors.append(TextError(self._names.unknown_message(name), offset + 1, len(written)))
        if attribute.lower() not in ATTRIBUTES:
            message = f"a step has no '{attribute}'. {suggest(attribute, ATTRIBUTES, 'attributes')}"
            self.errors.append(TextError(message, offset + len(written) + 2, len(attribute)))
        return Attribute(step or name, attribute.lower())

    def _parameter(self, name: str, offset: int) -> Parameter:
        if self._params is None or name in self._params:
            return Parameter(name)
        declared = next((param for param in self._params if fold_case(param) == fold_case(name)), None)
        if declared is None:
            if self._names.find(name) is None:
                advice = suggest(name, self._params, "parameters")
            else:
                advice = f"For the step, write ':{name}.state'."
            self.errors.append(TextError(f"there is no parameter '{name}'. {advice}", offset, len(name)))
        return Parameter(declared or name)

    def _subquery(self, token: Token, rows: int | None) -> _Operand:
        start, binds = (token.start_pos or 0) + 1, dict[Parameter | Attribute, str]()

        def plain(found: re.Match[str]) -> str:
            if not found["bind"]:
                return found[0]
            source = self._bind(found[0], start + found.start())
            name = source.name if isinstance(source, Parameter) else f"step_{source.name}_{len(binds)}"
            return f":{binds.setdefault(source, name)}"

        if not self._has_connection:
            self._reject(
                token, "a subquery needs a database. Name one for the chain, like 'connection: dwh'."
            )
        sql = one_line(_BIND_OR_QUOTED.sub(plain, self.text[start : start + len(token) - 2]))
        return _at(token, Subquery(sql, tuple((name, source) for source, name in binds.items()), rows))

    def _call(self, name: str, *operands: _Operand) -> _Operand:
        depth = 1 + max(operand.depth for operand in operands)
        call = SqlCall(name, tuple(operand.expression for operand in operands))
        result = _Operand(call, operands[0].start, operands[-1].end, depth)
        if depth == MAX_DEPTH:
            self._reject(result, f"this value takes over {MAX_DEPTH} operations. Work it out in a subquery.")
        return result

    def _negatable(self, test: _Operand, item: _Operand, negation: Token | None, rest: str) -> Condition:
        left = self._text(item)
        condition = self._test(test, f"{left} NOT {rest}", f"{left} {rest}")
        return negated(condition) if negation else condition

    def _test(self, test: _Operand, opposite: str, text: str | None = None) -> Condition:
        assert isinstance(test.expression, SqlCall)
        try:
            if not self.errors:
                return sql_rewrite.rewrite_test(test.expression, text or self._text(test), opposite)
        except ValueError as error:
            self._reject(test, str(error))
        return Constant(False)

    def _text(self, operand: _Operand) -> str:
        return one_line(self.text[operand.start : operand.end])

    def _reject(self, place: Token | _Operand, message: str) -> None:
        start, end = (place.start_pos or 0, place.end_pos or 0) if isinstance(place, Token) else place[1:3]
        self.errors.append(TextError(message, start, end - start))


def _interval(literal: str) -> timedelta:
    found = _INTERVAL.match(literal)
    assert found
    sign, digits, first, last = found.groups()
    units = [unit.upper() for unit in (first, last or first)]
    if not set(units) <= set(UNITS):
        raise ValueError(
            "an interval counts in DAY, HOUR, MINUTE or SECOND. For months, use ADD_MONTHS(date, n)."
        )
    fields = UNITS[UNITS.index(units[0]) : UNITS.index(units[1]) + 1]
    counts = re.split("[ :]", digits.strip())
    if len(counts) != len(fields) or not all(re.fullmatch(r"\d{1,8}(\.\d{1,9})?", count) for count in counts):
        raise ValueError(
            "this is not an interval. Write it like INTERVAL '90' MINUTE or INTERVAL '1:30' HOUR TO MINUTE."
        )
    length = sum(map(interval_of, counts, fields), timedelta())
    return -length if sign == "-" else length
