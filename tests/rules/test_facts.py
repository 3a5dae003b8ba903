import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.explain import evaluate_condition
from chainflow.rules.facts import FactContext, FactError, evaluate_fact, queries_of
from chainflow.rules.parsing.parser import parse_rules
from chainflow.rules.syntax import outside_facts

# A Saturday, 05:30 UTC.
NOW = datetime(2026, 1, 31, 6, 30, tzinfo=ZoneInfo("Europe/Berlin"))
STARTED = datetime(2026, 1, 31, 4, 0, tzinfo=UTC)
STEPS = {
    "done": SimpleNamespace(status=StepStatus.failed(7, "late_feed"), started_at=STARTED, ended_at=STARTED + timedelta(minutes=10)),
    "busy": SimpleNamespace(status=StepStatus(StepState.RUNNING), started_at=STARTED, ended_at=None),
    "idle": SimpleNamespace(status=StepStatus(), started_at=None, ended_at=None),
}  # fmt: skip
PARAMS = {"mode": "full", "day": date(2026, 1, 30), "rate": 0.1, "force": True, "odd": "5%[x]"}
CONTEXT = FactContext(PARAMS, STEPS.__getitem__, NOW)


def condition(text):
    return parse_rules(STEPS, f"{text} -> END").rules[0].condition


def answer(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE feeds (name, code, arrived)")
        database.execute("INSERT INTO feeds VALUES ('full', 7, '2026-01-31 06:00:00'), ('delta', NULL, NULL)")
        return [row[0] for row in database.execute(query.sql, query.values(CONTEXT))][: query.rows]


def value(text):
    facts = {
        fact: evaluate_fact(fact, CONTEXT, {query: answer(query) for query in queries_of(fact)})
        for fact in outside_facts(condition(text))
    }
    return evaluate_condition(condition(text), lambda step: STEPS[step].status, facts)


@pytest.mark.parametrize(
    "text",
    [
        ":mode = 'full' AND :mode != 'FULL' AND UPPER(:mode) || '!' = 'FULL!'",
        ":mode IN ('delta', 'full') AND :mode LIKE 'f_l%' AND :mode NOT LIKE 'f*'",
        ":odd LIKE '_!%[x]' ESCAPE '!' AND :mode NOT LIKE '!%' ESCAPE '!'",
        ":rate * 3 = 0.3 AND -:rate BETWEEN -1 AND 0 AND MOD(-:done.error_code, 4) = -3",
        ":force = TRUE AND :force = 'true' AND :force != 0",
        ":day = DATE '2026-01-30' AND :day = '2026-01-30' AND :day + 1 = TRUNC(SYSDATE)",
        ":day = TO_DATE('30-JAN-2026', 'DD-MON-YYYY') AND TO_CHAR(:day, 'YYYYMMDD') = 20260130",
        "TO_CHAR(SYSDATE, 'DY') = 'SAT' AND TO_CHAR(SYSDATE, 'fmDay HH24:MI') = 'Saturday 6:30'",
        "EXTRACT(HOUR FROM SYSTIMESTAMP) = 6 AND EXTRACT(MINUTE FROM :done.duration) = 10",
        "TRUNC(SYSDATE) = LAST_DAY(:day) AND TRUNC(SYSDATE, 'MM') = DATE '2026-01-01'",
        "ADD_MONTHS(:day, 1) = DATE '2026-02-28'",
        ":done.duration = INTERVAL '10' MINUTE AND :done.duration < INTERVAL '0 00:10:01' DAY TO SECOND",
        ":done.duration = NUMTODSINTERVAL(600, 'second') AND :done.end_date - :done.start_date = :done.duration",
        ":done.end_date = TIMESTAMP '2026-01-31 05:10:00'",
        ":busy.start_date < SYSDATE - 1/24 AND (SYSDATE - :busy.start_date) * 24 * 60 = 90",
        ":done.exit_status LIKE 'late%' AND :idle.start_date IS NULL",
        "(SELECT count(*) FROM feeds WHERE name = :mode AND code = :done.error_code) > 0",
        "(SELECT max(arrived) FROM feeds) + INTERVAL '30' MINUTE = SYSDATE",
        "(SELECT code FROM feeds WHERE name = 'none') IS NULL AND (SELECT :done.duration) = 600",
        "EXISTS (SELECT code FROM feeds WHERE name = 'delta') AND NOT EXISTS (SELECT 1 WHERE 1 = 0)",
        "'delta' IN (SELECT name FROM feeds) AND :idle.error_code NOT IN (SELECT 1 WHERE 1 = 0)",
    ],
)
def test_a_fact_is_worked_out_as_sql_would(text):
    assert (value(text), value(f"NOT ({text})")) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        ":busy.duration > INTERVAL '1' SECOND",
        ":idle.start_date < SYSDATE",
        "(SELECT code FROM feeds WHERE name = 'none') = 1",
        "8 IN (SELECT code FROM feeds)",
    ],
)
def test_null_makes_neither_a_test_nor_its_negation_true(text):
    assert not value(text)
    assert not value(f"NOT ({text})")


def test_a_fact_whose_query_has_no_answer_is_unknown():
    assert evaluate_fact(condition("EXISTS (SELECT 1 FROM feeds)"), CONTEXT, {}) is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (":mode > 1", "'full' is not a number."),
        ("1 / (:rate - 0.1) > 1", "it divides by zero."),
        (":day + :rate * 99999999999 > SYSDATE", "a date or an interval is out of range."),
        ("(SELECT name FROM feeds) = 'x'", "its subquery gives several rows where one value is wanted. Use IN or EXISTS."),
    ],
)  # fmt: skip
def test_a_value_that_does_not_suit_is_an_error_that_names_the_fact(text, reason):
    with pytest.raises(FactError) as raised:
        value(text)
    assert str(raised.value) == f"{text} cannot be tested: {reason}"
