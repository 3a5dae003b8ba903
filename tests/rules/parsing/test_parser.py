from datetime import timedelta

import pytest

from chainflow.protocols.errors import TextError
from chainflow.rules.parsing import parser
from chainflow.rules.parsing.parser import RuleParser, parse_rules
from chainflow.rules.syntax import End, Start

STEPS = ["a", "b", "c", "load_1", "load_2"]


def read(block, steps=STEPS):
    """Return each rule as it was understood, not as it was written."""
    return [f"{rule.condition} -> {rule.action}" for rule in parse_rules(steps, block).rules]


def mistakes(block, steps=STEPS):
    return [(block[m.offset : m.offset + m.width], str(m)) for m in RuleParser(steps).read(block)[1]]


@pytest.mark.parametrize(
    ("written", "understood"),
    [
        ("true → start A", "TRUE -> START a"),
        ('"A" Succeeded->Start "b",C,b', "a SUCCEEDED -> START b, c"),
        ("1=1 -> STOP a, b", "TRUE -> STOP a, b"),
        ("1 <> 1 -> END 0", "FALSE -> END"),
        ("a FAILED OR b FAILED AND c FAILED -> END 1", "a FAILED OR (b FAILED AND c FAILED) -> END 1"),
        ("(a FAILED OR b FAILED) AND c STOPPED -> END", "(a FAILED OR b FAILED) AND c STOPPED -> END"),
        ("NOT (a COMPLETED) -> END -3", "a NOT COMPLETED -> END 3"),
        ("a ERROR_CODE <> -5 -> END a.error_code", "a ERROR_CODE != -5 -> END a.ERROR_CODE"),
        ("a ERROR_CODE NOT IN (1,2) -> END", "NOT (a ERROR_CODE IN (1, 2)) -> END"),
        ("a EXIT_STATUS != 'it''s' -> END", "NOT (a EXIT_STATUS = 'IT''S') -> END"),
        ("a EXIT_STATUS IN ('x', 'y') -> END", "a EXIT_STATUS IN ('X', 'Y') -> END"),
        ("ANY(a, LOAD_?) FAILED -> END", "a FAILED OR load_1 FAILED OR load_2 FAILED -> END"),
        ("ALL(load_*, load_1) NOT FAILED -> END", "load_1 NOT FAILED AND load_2 NOT FAILED -> END"),
        ("TRUE -> AFTER '36:00:05' START a", "TRUE -> AFTER 36:00:05 START a"),
        ("otherwise -> end 2", "OTHERWISE -> END 2"),
    ],
)
def test_a_rule_is_understood_and_can_be_written_back(written, understood):
    assert read(written) == [understood]
    assert read(understood) == [understood]


@pytest.mark.parametrize(
    ("block", "culprit", "message"),
    [
        ("a SUCEEDED -> END", "SUCEEDED", "expected SUCCEEDED, FAILED, STOPPED, COMPLETED, ERROR_CODE or EXIT_STATUS, but found 'SUCEEDED'. Did you mean SUCCEEDED?"),
        ("NOT a FAILED -> END", "a", "expected SUCCEEDED, FAILED, STOPPED, COMPLETED, ERROR_CODE or EXIT_STATUS, but found 'a'. Write 'a NOT FAILED', or put the test in parentheses: 'NOT (a FAILED)'."),
        ("a SUCCEEDED -> b", "b", "expected START, STOP, END or AFTER, but found 'b'. To start a step, write 'START b'."),
        ("a SUCCEEDED => START b", "=>", "expected AND, OR or '->', but found '=>'. A rule reads: condition -> action."),
        ("a SUCCEEDED ->", "", "the rule ends here, but START, STOP, END or AFTER must follow."),
        ("a SUCCEEDED", "", "the rule ends here, but AND, OR or '->' must follow."),
        ("-> END", "->", "expected a step's name, TRUE or '(', but found '->'."),
        ("a FAILED && b FAILED -> END", "&&", "expected AND, OR or '->', but found '&&'."),
        ("TRUE -> START a b", "b", "expected ',' or the end of the rule, but found 'b'."),
        ("laod_1 FAILED -> END", "laod_1", "there is no step 'laod_1'. Did you mean 'load_1'?"),
        ("TRUE -> START zzz", "zzz", "there is no step 'zzz'. The steps are: a, b, c, load_1, load_2."),
        ("ANY(x*) FAILED -> END", "x*", "no step matches 'x*'. In a pattern, * is any text and ? is one character."),
        ("OTHERWISE -> END", "END", "OTHERWISE can only end the run, and needs a code. Write: OTHERWISE -> END 1"),
        ("OTHERWISE -> START a", "START a", "OTHERWISE can only end the run, and needs a code. Write: OTHERWISE -> END 1"),
        ("a EXIT_STATUS > 'X' -> END", ">", "an exit status is text, so '>' cannot test it. Use =, != or IN."),
        ("a EXIT_STATUS = X -> END", "X", "expected text in single quotes, but found 'X'."),
        ("TRUE -> END 2147483648", "2147483648", "this number is too large. The largest code is 2147483647."),
        ("TRUE -> AFTER 5 START a", "5", "expected a delay as hh:mm:ss, but found '5'."),
        ("TRUE -> AFTER 00:61:00 START a", "00:61:00", "'00:61:00' is not a delay. Write hh:mm:ss, of at most 366 days."),
        ("TRUE -> AFTER 8784:00:01 START a", "8784:00:01", "'8784:00:01' is not a delay. Write hh:mm:ss, of at most 366 days."),
    ],
)  # fmt: skip
def test_a_mistake_says_what_came_and_what_was_wanted(block, culprit, message):
    assert mistakes(block) == [(culprit, message)]


def test_one_mistake_hides_neither_the_others_nor_the_good_rules():
    block = "x FAILED -> START y\na SUCCEEDED START b\nTRUE -> START a\nb FAILD -> END"
    assert [culprit for culprit, _ in mistakes(block)] == ["x", "y", "START", "FAILD"]
    assert [str(rule) for rule in RuleParser(STEPS).read(block)[0]] == ["TRUE -> START a"]


def test_parse_rules_raises_the_first_mistake():
    with pytest.raises(TextError, match="there is no step 'x'"):
        parse_rules(STEPS, "x FAILED -> START y")


@pytest.mark.parametrize(
    "block",
    [
        "a FAILED\n  OR b FAILED -> START b, c",
        "a FAILED OR\n\n  b FAILED\n  -> START b, c",
        "a FAILED OR b FAILED ->\n  START b, c",
        "a FAILED OR b FAILED -> START\n  b,\n  c",
        "a FAILED OR b FAILED -> START b  # first\n  , c",
        "a FAILED OR\r\n  b FAILED -> START b,\r\n  c\r",
    ],
)
def test_a_rule_continues_on_following_lines(block):
    assert read(f"{block}\nc COMPLETED -> END") == [
        "a FAILED OR b FAILED -> START b, c",
        "c COMPLETED -> END",
    ]


def test_a_rule_knows_its_line_its_spelling_and_its_comment():
    block = "# heading\n\ntrue -> start A  -- go -> now\na failed\n  or b failed -> end 1  # give up"
    assert [(rule.line, str(rule), rule.comment) for rule in parse_rules(STEPS, block).rules] == [
        (3, "true -> start A", "go -> now"),
        (4, "a failed or b failed -> end 1", "give up"),
    ]


def test_comment_marks_and_arrows_inside_quotes_are_text():
    assert read("\"x#1\" EXIT_STATUS = '-- a -> b' -> END", ["x#1"]) == [
        "\"x#1\" EXIT_STATUS = '-- A -> B' -> END"
    ]


@pytest.mark.parametrize("name", ["END", "START", "STOP", "FAILED", "after", "any", "otherwise", "in", "étape", "pre-load", "2nd"])  # fmt: skip
def test_a_step_may_be_named_like_a_keyword_or_unlike_an_identifier(name):
    (rule,) = parse_rules([name], f"{name} FAILED -> START {name}").rules
    assert (rule.condition.step, rule.action) == (name, Start((name,)))


@pytest.mark.parametrize("name", ["TRUE", "not", "two words"])
def test_any_name_can_be_quoted(name):
    assert read(f'"{name}" FAILED -> STOP "{name}"', [name]) == [f'"{name}" FAILED -> STOP "{name}"']


def test_the_largest_code_and_the_longest_delay_are_accepted():
    rules = parse_rules(STEPS, "TRUE -> END 2147483647\nTRUE -> AFTER 8784:00:00 START a").rules
    assert [rule.action for rule in rules] == [End(2**31 - 1), Start(("a",), timedelta(days=366))]


def test_parentheses_may_nest_only_so_deep():
    assert read(f"{'(' * 50}TRUE{')' * 50} -> END") == ["TRUE -> END"]
    assert mistakes(f"{'(' * 51}TRUE{')' * 51} -> END") == [
        ("(", "parentheses nest more than 50 deep. Split this rule into several.")
    ]


def test_patterns_may_stand_for_only_so_many_tests(monkeypatch):
    monkeypatch.setattr(parser, "MAX_PATTERN_MATCHES", 10)
    assert mistakes("ANY(*) FAILED -> END\n" * 2) == []
    assert mistakes("ANY(*) FAILED -> END\n" * 4) == [
        ("*", "patterns stand for over 10 tests in all. Split the chain.")
    ]


@pytest.mark.parametrize(
    ("action", "advice"),
    [
        ("step1", "write 'START step1'."),
        ('"step1", send', """write 'START "step1", send'."""),
        ("send", "write 'START send'."),
        ("stage", "write 'START stage'."),
        ("EDN", "Did you mean END?"),
        ("STPO step1", "Did you mean STOP?"),
    ],
)
def test_an_action_that_only_names_steps_lacks_start(action, advice):
    _, (mistake,) = RuleParser(["step1", "send"]).read(f"TRUE -> {action}")
    assert str(mistake).endswith(advice)
