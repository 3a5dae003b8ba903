import pytest

from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain, read_pinned_chain
from chainflow.protocols.errors import InvalidDefinition
from chainflow.rules.facts import queries_of
from chainflow.rules.parsing.parser import RuleParser, parse_rules
from chainflow.rules.syntax import Not, outside_facts

STEPS = ["a", "b", "pre-load", "end"]


def condition(text):
    (rule,) = parse_rules(STEPS, f"{text} -> END").rules
    return rule.condition


@pytest.mark.parametrize(
    ("written", "understood"),
    [
        (":a.state = 'SUCCEEDED'", "a SUCCEEDED"),
        (":A.STATE='succeeded' and b failed", "a SUCCEEDED AND b FAILED"),
        ("'FAILED' <> :\"a\".state", "a NOT FAILED"),
        (":a.state IN ('SUCCEEDED', 'FAILED', 'STOPPED')", "a COMPLETED"),
        (":pre-load.state = 'RUNNING'", ":\"pre-load\".state = 'RUNNING'"),
        (":a.state NOT IN ('RUNNING', 'PAUSED')", "NOT (:a.state IN ('PAUSED', 'RUNNING'))"),
        ("lower(:a.state) LIKE 'succ%'", "a SUCCEEDED"),
        (":a.completed = 'TRUE'", "a COMPLETED"),
        (":a.completed = FALSE", "a NOT COMPLETED"),
        ("NOT :a.completed = 'TRUE'", "a NOT COMPLETED"),
        (":a.completed = :b.completed", "(a NOT COMPLETED AND b NOT COMPLETED) OR (a COMPLETED AND b COMPLETED)"),
        (":a.error_code ^= 0", "a ERROR_CODE != 0"),
        ("20000 + 1 <= :a.error_code", "a ERROR_CODE >= 20001"),
        (":a.error_code NOT IN (1, -2)", "NOT (a ERROR_CODE IN (1, -2))"),
        (":a.error_code BETWEEN 1 AND 5 AND b FAILED", "(a ERROR_CODE >= 1 AND a ERROR_CODE <= 5) AND b FAILED"),
        (":a.error_code IS NULL", "a NOT COMPLETED"),
        (":a.end_date IS NOT NULL", "a COMPLETED"),
        ("NVL(:a.error_code, 0) = 0", "a NOT COMPLETED OR a ERROR_CODE = 0"),
        ("NVL(:a.error_code, 0) > 0", "a COMPLETED AND a ERROR_CODE > 0"),
        (":a.exit_status != 'empty'", "NOT (a EXIT_STATUS = 'EMPTY')"),
        ("((1 + 2) * 3 = 9) AND 'x' = 'y'", "TRUE AND FALSE"),
    ],
)  # fmt: skip
def test_a_test_of_states_or_codes_is_an_ordinary_step_test(written, understood):
    assert str(condition(written)) == understood
    assert not list(outside_facts(condition(written)))
    assert condition(understood) == condition(written)


@pytest.mark.parametrize(
    ("text", "steps", "is_polled"),
    [
        (":mode = 'full'", (), False),
        (":a.duration > INTERVAL '5' MINUTE", ("a",), False),
        (":a.error_code < :b.error_code", ("a", "b"), False),
        (":a.start_date < SYSDATE-1/24", ("a",), True),
        ("EXISTS (SELECT 1 FROM t WHERE code = :b.error_code)", ("b",), True),
    ],
)
def test_any_other_test_is_an_outside_fact(text, steps, is_polled):
    (fact,) = outside_facts(condition(text))
    assert (str(fact), fact.steps, fact.is_polled) == (text, steps, is_polled)


@pytest.mark.parametrize(
    ("one", "opposite"),
    [
        (":mode = 'full'", "'full'<>:mode"),
        (":n > 5", ":n <= 5"),
        (":n IN (1, 2)", ":n NOT IN (1,2)"),
        ("EXISTS (SELECT 1 FROM t)", "not exists (SELECT 1\n   FROM t)"),
        ("(select count(*) from t) >= 1", "(select count(*) from t) = 0"),
    ],
)
def test_a_test_and_its_opposite_are_one_fact(one, opposite):
    assert condition(opposite) == Not(condition(one))


def test_a_negated_fact_reads_as_it_was_written():
    assert str(condition(":n >= 5 OR :mode NOT LIKE 'x%'")) == ":n >= 5 OR :mode NOT LIKE 'x%'"


def test_a_fact_about_the_end_of_a_step_waits_for_it():
    assert str(condition("SYSDATE > :a.end_date + 1")) == "a COMPLETED AND SYSDATE > :a.end_date + 1"
    assert str(condition("NOT (:a.end_date = SYSDATE)")) == "NOT (a NOT COMPLETED OR :a.end_date = SYSDATE)"
    assert str(condition("NVL(:a.end_date, SYSDATE) < SYSDATE")) == "NVL(:a.end_date, SYSDATE) < SYSDATE"


def test_a_subquery_keeps_its_arrows_quotes_and_hashes_and_loses_its_comments():
    block = """
        EXISTS ( -- isn't it there (yet)?
            SELECT doc -> 'a', doc #> '{b}', CASE WHEN error# = 1 THEN 'x' END  # the start
            FROM t /* it's -> here */
            WHERE note = ') -- :no ''#' AND code::int IN (:a.error_code, :A.Error_Code) AND day = :DAY
        ) AND 1 =
        :end.error_code -> START b
        b COMPLETED -> END
    """
    (first, second), mistakes = RuleParser(STEPS, ["day"]).read(block)
    (fact,) = outside_facts(first.condition)
    assert queries_of(fact)[0].sql == (
        "SELECT doc -> 'a', doc #> '{b}', CASE WHEN error# = 1 THEN 'x' END FROM t "
        "WHERE note = ') -- :no ''#' AND code::int IN (:step_error_code_0, :step_error_code_0) AND day = :day"
    )
    assert (mistakes, first.action_text, first.line, second.line) == ([], "START b", 2, 8)


@pytest.mark.parametrize(
    "name", ["select", "with", "sysdate", "date", "interval", "exists", "extract", "null"]
)
def test_a_step_may_be_named_like_a_word_of_sql(name):
    (rule,) = parse_rules([name], f"({name} FAILED) AND {name} NOT STOPPED -> START {name}").rules
    assert rule.condition.operands[0].step == name


@pytest.mark.parametrize(
    ("text", "culprit", "message"),
    [
        (":pre_load.state = 'FAILED'", "pre_load", "there is no step 'pre_load'. Did you mean 'pre-load'?"),
        (":a.stat = 'FAILED'", "stat", "a step has no 'stat'. Did you mean 'state'?"),
        (":moed = 1", "moed", "there is no parameter 'moed'. Did you mean 'mode'?"),
        (":a = 'FAILED'", "a", "there is no parameter 'a'. For the step, write ':a.state'."),
        ("EXISTS (SELECT :a.code FROM t)", "code", "a step has no 'code'. The attributes are: state, completed, error_code, exit_status, start_date, end_date, duration."),
        (":a.state = 'SUCEEDED'", ":a.state = 'SUCEEDED'", "a step's state is never 'SUCEEDED'. Did you mean 'SUCCEEDED'?"),
        (":a.duration > 300", ":a.duration > 300", "a duration is an interval, not a number. Write it like INTERVAL '90' SECOND."),
        (":a.error_code = 1.5", ":a.error_code = 1.5", "an error code is a whole number of at most 2147483647."),
        ("SYSDATE > 5", "SYSDATE > 5", "this test cannot be worked out: a date is wanted where there is a number or an interval."),
        ("SYSDATE > DATE '2026-13-01'", "DATE '2026-13-01'", "'2026-13-01' is not a date and time. Write it like 2026-01-31 18:30."),
        (":a.duration > INTERVAL '1' MONTH", "INTERVAL '1' MONTH", "an interval counts in DAY, HOUR, MINUTE or SECOND. For months, use ADD_MONTHS(date, n)."),
        (":a.duration > INTERVAL '1:30' HOUR", "INTERVAL '1:30' HOUR", "this is not an interval. Write it like INTERVAL '90' MINUTE or INTERVAL '1:30' HOUR TO MINUTE."),
        ("TRUNK(SYSDATE) = SYSDATE", "TRUNK", "rules have no function 'TRUNK'. Did you mean 'TRUNC'? For the database's own, write a subquery: (SELECT TRUNK(...) FROM dual)."),
        ("NVL(:mode) = 1", "NVL(:mode)", "NVL has too few arguments here."),
        (":mode = NULL", "NULL", "expected a value such as 5, 'text', :parameter or :step.state, but found 'NULL'. To test for NULL, write IS NULL or IS NOT NULL."),
        ("a.state = 'FAILED'", ".", "expected SUCCEEDED, FAILED, STOPPED, COMPLETED, ERROR_CODE or EXIT_STATUS, but found '.'. An attribute takes a colon: ':a.state'."),
        ("select count(*) from t > 0", "count", "expected SUCCEEDED, FAILED, STOPPED, COMPLETED, ERROR_CODE or EXIT_STATUS, but found 'count'. A subquery stands in parentheses, which must be closed: (SELECT ...)."),
        ("{{ mode }} = 1", "{", "expected a step's name, TRUE or '(', but found '{'. Rules are not templates: a parameter is written :name."),
    ],
)  # fmt: skip
def test_a_mistake_is_shown_where_it_stands(text, culprit, message):
    block = f"{text} -> END"
    (mistake,) = RuleParser(STEPS, ["mode"]).read(block)[1]
    assert (block[mistake.offset : mistake.offset + mistake.width], str(mistake)) == (culprit, message)


def test_an_endless_sum_is_refused():
    (mistake,) = RuleParser(STEPS).read(f"{':n + ' * 2000}1 > 0 -> END")[1]
    assert str(mistake) == "this value takes over 100 operations. Work it out in a subquery."


def test_a_subquery_needs_the_connection_of_its_chain():
    text = "steps: {a: {run: x}}\nrules: |\n  EXISTS (SELECT :planned) -> END\n"
    with pytest.raises(InvalidDefinition, match=r"c.yaml:3:10: error: a subquery needs a database\."):
        read_chain(Document(text, "c.yaml"))
    assert len(read_pinned_chain(f"connection: dwh\n{text}", "c.yaml", {}).rule_set.rules) == 1
