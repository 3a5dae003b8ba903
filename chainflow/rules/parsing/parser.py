"""Parse rules from text, reporting every error with its offset."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from importlib.resources import files
from importlib.util import cache_from_source
from typing import Any, cast

from lark import Lark, Token, UnexpectedInput

from chainflow.protocols.errors import TextError
from chainflow.rules import syntax
from chainflow.rules.parsing.shapes import ShapeCache
from chainflow.rules.parsing.splitter import RuleText, masked_text, one_line, split_rules, without_subqueries
from chainflow.rules.parsing.sql_form import SqlBuilder, operator_name
from chainflow.rules.parsing.sql_rewrite import add_guards
from chainflow.rules.parsing.syntax_errors import describe_syntax_error
from chainflow.rules.step_names import StepNames
from chainflow.rules.syntax import Action, Condition, Rule

MAX_PARENTHESES = 50
MAX_CODE = 2**31 - 1
MAX_DELAY = timedelta(days=366)
# Patterns multiply: a few short lines can stand for millions of tests.
MAX_PATTERN_MATCHES = 500_000

# Turns an offset into the block into a line and a column of the file.
Locate = Callable[[int], tuple[int, int]]
_Test = Callable[[str], Condition]
_Parsed = tuple[Condition, Token, Action]
_current_builder: ContextVar[object] = ContextVar("builder")


class RuleParser:
    """This parses the rules of one chain, from one block or several. Without `params`, any parameter exists."""

    def __init__(
        self, steps: Iterable[str], params: Collection[str] | None = None, has_connection: bool = True
    ) -> None:
        self._builder = _RuleBuilder(StepNames(steps), params, has_connection)

    def read(self, block: str, locate: Locate | None = None) -> tuple[list[Rule], list[TextError]]:
        """Return the block's valid rules, and the errors in the others."""
        rules: list[Rule] = []
        errors: list[TextError] = []
        line, counted_to = 1, 0
        for rule_text in split_rules(block):
            line, counted_to = line + block.count("\n", counted_to, rule_text.offset), rule_text.offset
            self._builder.errors = []
            try:
                rule = self._read_one(rule_text, *(locate(rule_text.offset) if locate else (line, 1)))
                if not self._builder.errors:
                    rules.append(rule)
            except TextError as error:
                self._builder.errors.append(error)
            errors += [TextError(str(m), rule_text.offset + m.offset, m.width) for m in self._builder.errors]
        return rules, errors

    def _read_one(self, rule_text: RuleText, line: int, column: int) -> Rule:
        text = rule_text.text
        _check_nesting(text)
        condition, arrow, action = self._builder.build(text)
        written = one_line(text[: arrow.start_pos]), one_line(text[arrow.end_pos :])
        if isinstance(condition, syntax.Otherwise) and not re.match(r"END\s+\S", written[1], re.IGNORECASE):
            raise TextError(
                "OTHERWISE can only end the run, and needs a code. Write: OTHERWISE -> END 1",
                len(text) - len(text[arrow.end_pos :].lstrip()),
                len(written[1]),
            )
        return Rule(condition, action, line, column, written, rule_text.comment)


def parse_rules(steps: Iterable[str], block: str) -> syntax.RuleSet:
    """Parse a block that is known to be right into a rule set. Its first error, if any, is raised."""
    steps = tuple(steps)
    rules, errors = RuleParser(steps).read(block)
    if errors:
        raise errors[0]
    return syntax.RuleSet(steps, tuple(rules))


class _BuilderProxy:
    """The parser that all chains share calls one chain's builder through this, and so makes no tree."""

    def __getattr__(self, rule: str) -> Callable[[list[Any]], Any]:
        if not hasattr(_RuleBuilder, rule):
            raise AttributeError(rule)
        return lambda children: getattr(_current_builder.get(), rule)(*children)


@cache
def _parser(*grammars: str) -> Lark:
    text = "".join((files(__package__) / name).read_text(encoding="utf-8") for name in grammars)
    # Building the tables takes a fifth of a short run, so they are kept where Python keeps our bytecode.
    tables = f"{cache_from_source(__file__)}.{len(grammars)}.lark"
    return Lark(text, parser="lalr", start="rule", cache=tables, transformer=_BuilderProxy())


def _parse(text: str, builder: object, *more_grammars: str) -> _Parsed:
    outer = _current_builder.set(builder)
    try:
        return cast(_Parsed, _parser("grammar.lark", *more_grammars).parse(text))
    finally:
        _current_builder.reset(outer)


@cache
def _shapes() -> ShapeCache:
    # The grammar spells its keywords in capitals, and gives them a priority.
    keywords = (each.pattern.value for each in _parser("grammar.lark").terminals if each.priority)
    return ShapeCache(_parse, set(re.findall("[A-Z_]{2,}", " ".join(keywords))))


def _check_nesting(text: str) -> None:
    if text.count("(") <= MAX_PARENTHESES:
        return
    depth = 0
    for bracket in re.finditer("[()]", masked_text(text)):
        depth += 1 if bracket[0] == "(" else -1
        if depth > MAX_PARENTHESES:
            raise TextError(
                f"parentheses nest more than {MAX_PARENTHESES} deep. Split this rule into several.",
                bracket.start(),
            )


def _negated_if(word: object, test: _Test) -> _Test:
    return (lambda step: syntax.Not(test(step))) if word else test


def _unquoted(literal: Token) -> str:
    return literal[1:-1].replace("''", "'").upper()


class _RuleBuilder(SqlBuilder):
    """This has a method for each rule of the grammar. It records a wrong name or number, and goes on."""

    def __init__(self, names: StepNames, params: Collection[str] | None, has_connection: bool) -> None:
        super().__init__(names, params, has_connection)
        self._pattern_matches = 0

    def build(self, text: str) -> _Parsed:
        self.text = text
        # The SQL form doubles the time that it takes to build a parser, and most chains do without it.
        with suppress(UnexpectedInput):
            return self._attempt(_shapes().parse, text)
        try:
            condition, arrow, action = self._attempt(_parse, without_subqueries(text), "sql_form.lark")
        except UnexpectedInput as error:
            raise describe_syntax_error(error, text, self._names.find) from None
        return add_guards(condition), arrow, action

    def _attempt(self, parse: Callable[..., _Parsed], text: str, *grammars: str) -> _Parsed:
        matches = self._pattern_matches
        try:
            return parse(text, self, *grammars)
        except UnexpectedInput:
            self.errors, self._pattern_matches = [], matches
            raise

    def rule(self, condition: Condition, arrow: Token, action: Action) -> _Parsed:
        return condition, arrow, action

    def otherwise(self, _: Token) -> syntax.Otherwise:
        return syntax.Otherwise()

    def either(self, *operands: Condition) -> Condition:
        return syntax.combined(syntax.Or, operands)

    def both(self, *operands: Condition) -> Condition:
        return syntax.combined(syntax.And, operands)

    def true(self, _: Token) -> Condition:
        return syntax.Constant(True)

    def false(self, _: Token) -> Condition:
        return syntax.Constant(False)

    def negation(self, operand: Condition) -> Condition:
        return syntax.negated(operand)

    def one_step(self, step: str, test: _Test) -> Condition:
        return test(step)

    def many_steps(self, quantifier: Token, *rest: object) -> Condition:
        *groups, test = rest
        assert callable(test)
        steps = dict.fromkeys(step for group in groups if isinstance(group, list) for step in group)
        combine = self.either if quantifier.type == "ANY" else self.both
        return combine(*map(test, steps))

    def state_test(self, negation: Token | None, word: Token) -> _Test:
        states = syntax.STATE_WORDS[word.upper()]
        return _negated_if(negation, lambda step: syntax.StateIn(step, states))

    def code_comparison(self, comparison: Token, number: Token) -> _Test:
        code = self._integer(number)
        return lambda step: syntax.CodeCompare(step, operator_name(comparison), code)

    def code_list(self, negation: Token | None, *numbers: Token) -> _Test:
        codes = tuple(map(self._integer, numbers))
        return _negated_if(negation, lambda step: syntax.CodeIn(step, codes))

    def status_comparison(self, comparison: Token, literal: Token) -> _Test:
        if operator_name(comparison) not in ("=", "!="):
            self._reject(
                comparison, f"an exit status is text, so '{comparison}' cannot test it. Use =, != or IN."
            )
        return self.status_list(None if comparison == "=" else comparison, literal)

    def status_list(self, negation: Token | None, *literals: Token) -> _Test:
        texts = tuple(map(_unquoted, literals))
        return _negated_if(negation, lambda step: syntax.ExitStatusIn(step, texts))

    def start(self, delay: Token | None, *steps: str) -> Action:
        return syntax.Start(tuple(dict.fromkeys(steps)), self._delay(delay) if delay else timedelta())

    def stop(self, *steps: str) -> Action:
        return syntax.Stop(tuple(dict.fromkeys(steps)))

    def end(self, _: Token, code: Token | None) -> Action:
        return syntax.End(abs(self._integer(code)) if code else 0)

    def end_with_code_of(self, _: Token, step: str) -> Action:
        return syntax.End(code_of=step)

    def step(self, token: Token) -> str:
        name = token.strip('"')
        declared = self._names.find(name)
        if declared is None:
            self._reject(token, self._names.unknown_message(name))
        return declared or name

    def pattern(self, token: Token) -> list[str]:
        if token.type == "QUOTED_NAME" or ("*" not in token and "?" not in token):
            return [self.step(token)]
        if self._pattern_matches > MAX_PATTERN_MATCHES:
            return []
        steps = self._names.matching(token)
        self._pattern_matches += len(steps)
        if not steps:
            self._reject(
                token, f"no step matches '{token}'. In a pattern, * is any text and ? is one character."
            )
        elif self._pattern_matches > MAX_PATTERN_MATCHES:
            self._reject(
                token, f"patterns stand for over {MAX_PATTERN_MATCHES:,} tests in all. Split the chain."
            )
        return steps

    def _integer(self, token: Token) -> int:
        if len(token) > 20 or abs(int(token)) > MAX_CODE:
            self._reject(token, f"this number is too large. The largest code is {MAX_CODE}.")
            return 0
        return int(token)

    def _delay(self, token: Token) -> timedelta:
        hours, minutes, seconds = (int(part[-9:]) for part in token.strip("'").split(":"))
        delay = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        if minutes > 59 or seconds > 59 or delay > MAX_DELAY:
            self._reject(
                token, f"'{token}' is not a delay. Write hh:mm:ss, of at most {MAX_DELAY.days} days."
            )
        return delay
