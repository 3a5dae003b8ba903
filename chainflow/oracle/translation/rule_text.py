"""Translate an Oracle rule into a line of a chain file, keeping track of where each word came from."""

import re
from collections.abc import Iterator

from chainflow.oracle.catalog.entries import RuleEntry
from chainflow.oracle.plsql.expressions import dotted_name
from chainflow.oracle.plsql.names import OracleName, read_name
from chainflow.oracle.plsql.source import Text, TextPiece
from chainflow.oracle.plsql.tokens import WORD, PlsqlToken, closing_index, tokenize
from chainflow.protocols.errors import TextError
from chainflow.rules.sql_functions import FUNCTIONS
from chainflow.rules.syntax import STATE_WORDS

# Words that a parenthesis may follow without being a call of one of the database's functions.
_NO_CALL = frozenset(
    {*FUNCTIONS, "AND", "OR", "NOT", "IN", "ANY", "ALL", "EXISTS", "BETWEEN", "LIKE", "EXTRACT", "FROM"}
    | {"DAY", "HOUR", "MINUTE", "SECOND", "ERROR_CODE", "EXIT_STATUS", *STATE_WORDS}
)
_UNFIT_FOR_A_LINE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\U0010ffff]")
_TESTS = ("ERROR_CODE", *STATE_WORDS)


def translate_rule(rule: RuleEntry) -> tuple[Text, Text]:
    """Return the condition and the action, each on one line. Raises InvalidDefinition."""
    condition, action = _tokens(rule.condition, "condition"), _tokens(rule.action, "action")
    _refuse_extensions(rule.condition, condition)
    return _line(rule.condition, condition, is_condition=True), _line(rule.action, action, is_condition=False)


def steps_named(rule: RuleEntry) -> Iterator[OracleName]:
    """Yield the name of each step that the rule mentions. Raises InvalidDefinition."""
    condition, action = _tokens(rule.condition, "condition"), _tokens(rule.action, "action")
    keys = ["", *(token.key for token in condition), "", ""]
    for token, before, after, later in zip(condition, keys, keys[2:], keys[3:], strict=False):
        is_tested = after in _TESTS or (after == "NOT" and later in STATE_WORDS)
        if (before, after) == (":", ".") or (is_tested and token.key not in ("NOT", "AND", "OR")):
            yield from _name(rule.condition, token)
    keys = [token.key for token in action]
    verb = next((index for index, key in enumerate(keys) if key in ("START", "STOP", "END")), len(keys))
    for token in action[verb + 1 :: 2][: 1 if keys[verb : verb + 1] == ["END"] else None]:
        yield from _name(rule.action, token)


def _name(text: Text, token: PlsqlToken) -> Iterator[OracleName]:
    if token.name:
        yield read_name(Text.at(token.text, text.span_of(token.start, len(token.text))))


def _tokens(text: Text, what: str) -> list[PlsqlToken]:
    try:
        if tokens := list(tokenize(text.value)):
            return tokens
        raise TextError(f"this rule's {what} is empty. Give it one.")
    except TextError as error:
        raise text.span_of(error.offset).error(str(error)) from None


def _refuse_extensions(text: Text, tokens: list[PlsqlToken]) -> None:
    """Reject the syntax that only chain files have, since a verdict that rests on it would not hold in Oracle."""
    keys = ["", *(token.key for token in tokens), ""]
    for token, before, after in zip(tokens, keys, keys[2:], strict=False):
        match before, token.key, after:
            case _, "SELECT", _:
                return  # In a subquery, these may be names of the user's.
            case (
                ("", "OTHERWISE", "")
                | (_, "EXIT_STATUS", "=" | "!=" | "<>" | "IN")
                | ("" | "(" | "AND" | "OR" | "NOT", "ANY" | "ALL", "(")
            ):
                message = f"Oracle has no {token.key} here; only chain files do. Spell the condition out."
                raise text.span_of(token.start, len(token.text)).error(message)


def _line(text: Text, tokens: list[PlsqlToken], *, is_condition: bool) -> Text:
    pieces: list[TextPiece] = []
    # The index of the last token of the subquery that is being passed through, and whether it is of our making.
    query_end, is_ours = -1, False
    for index, token in enumerate(tokens):
        span, word = text.span_of(token.start, len(token.text)), printable(token.text)
        if index and token.start > tokens[index - 1].end:
            pieces.append(TextPiece(" ", span._replace(offset=span.offset - 1, width=1)))
        if index > query_end:
            following = tokens[index + 1].key if index + 1 < len(tokens) else None
            if token.key == "(" and following in ("SELECT", "WITH"):
                query_end, is_ours = closing_index(tokens, index), False
            elif is_condition and (end := _end_of_call(tokens, index)):
                query_end, is_ours = end, True
                pieces.append(TextPiece("(SELECT ", span._replace(width=0)))
            elif token.kind == WORD and "#" in word:
                word = f'"{word}"'
        pieces.append(TextPiece(word, span))
        if index == query_end and is_ours:
            pieces.append(TextPiece(" FROM dual)", span._replace(width=0)))
    return Text(tuple(pieces))


def _end_of_call(tokens: list[PlsqlToken], index: int) -> int | None:
    """Return the index at which a call of a database function ends, if one begins at `index`."""
    if index and tokens[index - 1].key in (":", "."):
        return None
    parts, after = dotted_name(tokens, index)
    following = tokens[after].key if after < len(tokens) else ""
    if parts and following == "(" and (parts[1:] or parts[0] not in _NO_CALL):
        return closing_index(tokens, after)
    is_a_step = following in (*_TESTS, "NOT") or (parts and parts[-1] in ("STATE", *_TESTS))
    return after - 1 if parts[1:] and not is_a_step else None


def printable(text: str) -> str:
    return _UNFIT_FOR_A_LINE.sub(" ", text)
