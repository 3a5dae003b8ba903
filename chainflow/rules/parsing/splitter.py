"""Split a block of text into its rules, so that an error in one does not hide those in the others."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_DELIMITER = re.compile(
    r"""(?P<quoted>'[^'\n]*'|"[^"\n]*")|(?P<comment>(?:#|--)[^\n]*|/\*(?:[^*/]|\*(?!/)|/(?!\*))*+\*/)|[()]"""
)
# What follows the parenthesis of a subquery, unless it is a test of a step that is called `select`.
_QUERY = re.compile(
    r"(?:\s|(?:#|--)[^\n]*+|/\*[^*]*\*/)*+(?:SELECT|WITH)(?=[\s*(:'])"
    r"(?!\s+(?:NOT\s+)?(?:SUCCEEDED|FAILED|STOPPED|COMPLETED)\s*(?:\)|AND\b|OR\b))",
    re.IGNORECASE,
)
_MAY_HAVE_SPANS = re.compile(r"""['"#]|--|/\*|\(\s*(?:SELECT|WITH)""", re.IGNORECASE)
# In SQL, `error#` is a column and `#>` an operator.
_SQL_HASH = re.compile(r"(?<=\w)#|#>")
_SUBQUERY_MASK = "\0"
_ARROW = re.compile("->|→")
_UNFINISHED_ACTION = re.compile(
    r"(?:,|(?:->|→)\s*(?:AFTER(?:\s+\S+)?\s*)?(?:START|STOP)?)\s*$", re.IGNORECASE
)
_REST_OF_ACTION = re.compile(r"\s*(?:,|[-+]?\d+\s*$)")
_ACTION_WITHOUT_ARROW = re.compile(
    r"(?:\b(?:SUCCEEDED|FAILED|STOPPED|COMPLETED|TRUE|FALSE|OTHERWISE|\d+)|[)'])"
    r"[\s=>:-]+(?:THEN\s+)?(?<!:)(?:START|STOP|END|AFTER)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class RuleText:
    """This is the text of one rule, with its comments blanked out so that offsets still match the block."""

    text: str
    offset: int
    comment: str | None = None


class _Span(NamedTuple):
    kind: str
    start: int
    end: int


def masked_text(text: str) -> str:
    """Return the text with whatever stands in quotes or in a subquery masked, to look for punctuation in."""
    return _masked(text, _scan(text), quoted="_", subquery="_")


def without_comments(block: str) -> str:
    return _masked(block, _scan(block), comment=" ", keep_ends=False)


def without_subqueries(text: str) -> str:
    return _masked(text.replace(_SUBQUERY_MASK, "?"), _scan(text), subquery=_SUBQUERY_MASK, keep_ends=False)


def one_line(text: str) -> str:
    return " ".join(filter(None, map(str.strip, text.split("\n")))) if "\n" in text else text.strip()


def split_rules(block: str) -> Iterator[RuleText]:
    spans = list(_scan(block)) if _MAY_HAVE_SPANS.search(block) else []
    comments = [span for span in spans if span.kind == "comment"]
    code = _masked(block, comments, comment=" ", keep_ends=False)
    for start, end in _rule_ranges(masked_text(code) if spans else code):
        own = comments[bisect_left(comments, ("comment", start)) : bisect_left(comments, ("comment", end))]
        comment = " ".join(_comment_text(block[span.start : span.end]) for span in own)
        text = code[start:end]
        yield RuleText(text.strip(), end - len(text.lstrip()), comment or None)


def _comment_text(comment: str) -> str:
    return one_line(comment[2:-2] if comment.startswith("/*") else comment.lstrip("#- "))


def _scan(text: str) -> Iterator[_Span]:
    """Yield the quoted texts, comments and subqueries, each as it ends."""
    opened: list[tuple[int, bool]] = []
    position = in_sql = 0
    while found := _DELIMITER.search(text, position):
        start, position = found.span()
        if in_sql and _SQL_HASH.match(text, start):
            position = start + 1
        elif found.lastgroup:
            yield _Span(found.lastgroup, start, position)
        elif found[0] == "(":
            opened.append((start, bool(_QUERY.match(text, position))))
            in_sql += opened[-1][1]
        elif opened:
            start, is_query = opened.pop()
            if is_query:
                in_sql -= 1
                yield _Span("subquery", start, position)


def _masked(text: str, spans: Iterable[_Span], *, keep_ends: bool = True, **masks: str) -> str:
    """Cover each kind of span with the character that `masks` gives it. Other kinds are left as they are."""
    pieces, position = [], 0
    for kind, start, end in sorted(spans, key=lambda span: span.start):
        if kind in masks and start >= position:
            start, end = start + keep_ends, end - keep_ends
            pieces += [text[position:start], masks[kind] * (end - start)]
            position = end
    return "".join(pieces) + text[position:]


def _rule_ranges(code: str) -> Iterator[tuple[int, int]]:
    start, end, action = 0, 0, ""
    for line in re.finditer(r"^[^\S\n]*\S.*$", code, re.MULTILINE):
        arrow = _ARROW.search(line[0]) or _ACTION_WITHOUT_ARROW.search(line[0])
        if action and not arrow and (_UNFINISHED_ACTION.search(action) or _REST_OF_ACTION.match(line[0])):
            # Only the tail says whether the action is finished, and a list of steps can be very long.
            action, end = f"{action} {line[0]}".rstrip()[-200:], line.end()
            continue
        if action:
            yield start, end
        if action or not end:
            start = line.start()
        action, end = line[0][arrow.start() :].rstrip()[-200:] if arrow else "", line.end()
    if end:
        yield start, end
