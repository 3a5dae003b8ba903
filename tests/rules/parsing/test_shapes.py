"""A rule that is built from its shape equals the one that the parser reads, and has the same errors."""

import random
import re

import pytest

from chainflow.rules.parsing import parser, shapes
from chainflow.rules.parsing.parser import RuleParser

STEPS = ["a", "x", "load_1", "Ünï", "a-b", "a$", "1st", "end", "and-x", "not", "orders", "sysdate_x", "a b"]
NAMES = [*STEPS, "A", "missing", '"a b"', "load_*", "?", "a-*", "0", "TRUE", "start-a", "ſtart", "é٣", "-a"]
NUMBERS = ["0", "7", "+12", "-3", "007", "99999999999", "1a", "2-"]
FORMS = [
    "N SUCCEEDED -> START N, N",
    "all(N,N) not completed→stop N",
    "N FAILED OR (N STOPPED AND NOT (N FAILED))->END #",
    "NOT N FAILED -> END N.ERROR_CODE",
    "N ERROR_CODE >= #-> END#",
    "ANY(N) ERROR_CODE NOT IN (#, #) -> AFTER #:#:# START N",
    "N EXIT_STATUS IN ('N', 'it''s # N') -> END",
    ":N.error_code = # -> END #",
    "OTHERWISE ->\n  END #",
]


def random_rule(rng):
    return re.sub(
        r"\bN\b|#", lambda blank: rng.choice(NUMBERS if blank[0] == "#" else NAMES), rng.choice(FORMS)
    )


def read(text):
    rules, errors = RuleParser(STEPS).read(text)
    return [(r.condition, r.action, r.written) for r in rules], [(str(e), e.offset, e.width) for e in errors]


@pytest.mark.parametrize("seed", range(2))
def test_a_shape_changes_nothing(seed, monkeypatch):
    rng = random.Random(seed)
    texts = [random_rule(rng) for _ in range(500)]
    by_shape = list(map(read, texts))
    assert sum(bool(rules) for rules, _ in by_shape) > 100
    monkeypatch.setattr(shapes, "_MAX_LENGTH", -1)
    for text, found in zip(texts, by_shape, strict=True):
        assert found == read(text), text


def test_rules_of_one_shape_are_parsed_once(monkeypatch):
    parsed, lark = [], parser._parser("grammar.lark")
    monkeypatch.setattr(lark, "parse", lambda text, parse=lark.parse: parsed.append(text) or parse(text))
    rules, _ = RuleParser(STEPS).read("a   FAILED   -> END 1\nload_1   FAILED   -> END 23")
    assert [str(rule) for rule in rules] == ["a   FAILED -> END 1", "load_1   FAILED -> END 23"]
    assert parsed == ["x   FAILED   -> END 0"]
