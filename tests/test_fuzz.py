"""Mangled input gets a located error from each of the parsers, and never any other exception."""

import os
import random
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from chainflow.calendars.model import ScheduleOrigin
from chainflow.calendars.schedule import CalendarDefinition, Calendars, parse_schedule
from chainflow.oracle.importer import read_sources
from chainflow.oracle.plsql.source import ScriptSource
from chainflow.protocols.errors import TextError
from chainflow.rules.parsing.parser import RuleParser

# For a longer search: FUZZ_ROUNDS=100 pytest tests/test_fuzz.py --timeout 0
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
ODDITIES = [*"'\"()[]{},;:.=<>-+*/\\|&#$%@\n\t\0\x85é²٣İ\u2028\ufeff𝄞", "", " ", "--", "/*", "*/", "\n/\n", "{{", "0", "-1", "1e999", "9" * 30, "9" * 5000, "(" * 300, "NULL", "''"]  # fmt: skip

RULES = [
    'TRUE -> START a, "b c"  # why\nANY(a, b*) NOT FAILED OR NOT (a ERROR_CODE NOT IN (1, -2)) -> AFTER 00:01:00 START b',
    "a EXIT_STATUS IN ('X', 'it''s') AND b ERROR_CODE >= 3 -> END a.ERROR_CODE\nOTHERWISE -> END 1",
    ":a.duration > INTERVAL '1:30' HOUR TO MINUTE AND :b.state LIKE 'S%' ESCAPE '!' OR :day BETWEEN 1 AND 2 * 3 -> STOP b",
    "NVL((SELECT COUNT(*) FROM t WHERE x = :day), 0) > 0 AND TO_CHAR(TRUNC(SYSDATE, 'MM') - 1/24, 'DD') IN ('01') -> END",
    "EXTRACT(HOUR FROM :a.end_date) < MOD(7, 2) OR ADD_MONTHS(DATE '2026-01-31', 1) > TO_DATE('1.2.2026', 'DD.MM.YYYY') -> END",
]
SCHEDULES = [
    "FREQ=MONTHLY;INTERVAL=2;BYDAY=MON,-1FRI;BYHOUR=9,17;BYSETPOS=-1;EXCLUDE=closed",
    "FREQ=YEARLY;BYDATE=0201^SPAN:1W,20261224-OFFSET:2D;BYTIME=093000;BYWEEKNO=5;BYYEARDAY=-2",
    "FREQ=quarters;BYPERIOD=2;BYMONTHDAY=31;INTERSECT=closed+2D",
    "FREQ=SECONDLY;INTERVAL=7;BYMONTH=FEB;BYMINUTE=3;BYSECOND=59",
    "closed,quarters-1D;INCLUDE=holidays:DE-BY",
    "*/15 8-17 L jan-mar mon#2,5L",
]
SCRIPT = """SET DEFINE ON
DEFINE owner = hr
CREATE PACKAGE BODY k AS c CONSTANT VARCHAR2(9) := 'c' || 1;
  PROCEDURE step(n VARCHAR2, p IN OUT VARCHAR2 DEFAULT 'p') IS BEGIN dbms_scheduler.define_chain_step(c, n, p); END; END;
/
DECLARE v NUMBER := 2; BEGIN
  dbms_scheduler.create_program('&owner..p', 'EXECUTABLE', q'[/bin/x]', 2, TRUE, 'why');
  dbms_scheduler.define_program_argument('p', 1, 'n', 'VARCHAR2', LPAD('x', 3));
  dbms_scheduler.define_metadata_argument('p', 'job_start', 2);
  dbms_scheduler.create_program('q', 'PLSQL_BLOCK', 'BEGIN EXECUTE IMMEDIATE ''x''; END;');
  dbms_scheduler.create_chain(k.c, evaluation_interval => INTERVAL '5' MINUTE, comments => 'c');
  FOR i IN 1..v LOOP k.step('s' || i); END LOOP;
  CASE v WHEN 2 THEN k.step('t', 'q'); ELSE RETURN; END CASE;
  dbms_scheduler.create_file_watcher('w', '/in', '*.csv', 'cred', NULL, 1, NUMTODSINTERVAL(30, 'second'));
  dbms_scheduler.define_chain_event_step('c1', 'e', 'x', 'w');
  dbms_scheduler.alter_chain('c1', 's1,s2', 'SKIP', TRUE);
  dbms_scheduler.define_chain_rule('c1', 'TRUE', 'START s1, "S2"', 'r', 'why');
  dbms_scheduler.define_chain_rule('c1', ':s1.state = ''FAILED'' AND pkg.f(1) = 2', 'END 1');
  dbms_scheduler.create_schedule('off', DATE '2026-01-01', 'FREQ=YEARLY;BYDATE=1225');
  dbms_scheduler.create_job('j', 'CHAIN', 'c1', 0, TIMESTAMP '2026-01-01 00:00:00 +01:00', 'FREQ=DAILY;EXCLUDE=off');
  dbms_scheduler.create_job('j2', 'CHAIN', 'c1', repeat_interval => 'TRUNC(SYSDATE) + 1');
  dbms_scheduler.set_attribute('j', 'max_runs', 3);
  dbms_scheduler.add_job_email_notification('j', 'a@example.com', subject => '%job_name%');
EXCEPTION WHEN OTHERS THEN SELECT 1 INTO v FROM t; END;
exec dbms_scheduler.drop_chain_rule('c1', -
  'r')
"""
EXPORTS = [
    'CHAIN_NAME,RULE_NAME,CONDITION,ACTION,COMMENTS\nC,R,TRUE,"START ""A"",B",why\nC,S,"A FAILED\nOR B FAILED",END,\n',
    "CHAIN_NAME;STEP_NAME;PROGRAM_NAME;EVENT_QUEUE_NAME;SKIP;TIMEOUT\nC;A;P;;TRUE;\nC;B;;Q;FALSE;+00 01:00:00\n",
]


def mangled(rng, samples):
    words = re.findall(r"\w+|\W", rng.choice(samples))
    others = re.findall(r"\w+|\S", rng.choice(samples))
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.choice([index for index, word in enumerate(words) if word != " "] or [0])
        new = rng.choice([[], [rng.choice(ODDITIES)], [rng.choice(others)], words[at : at + 4] * 2])
        words[at : at + rng.choice([0, 1, 1, 3])] = new
    return "".join(words)


def outcomes(seed, count, samples, read):
    """`read` says whether a text was accepted. Some must be and some must not, or the search is idle."""
    rng, accepted = random.Random(seed), set()
    for _ in range(count * ROUNDS):
        text = mangled(rng, samples)
        try:
            accepted.add(read(text))
        except Exception as error:
            error.add_note(f"while reading {text!r}")
            raise
    return accepted


def test_rules():
    def read(text):
        _, mistakes = RuleParser(["a", "b", "b c"], ["day"]).read(text)
        assert all(str(mistake) and 0 <= mistake.offset <= len(text) for mistake in mistakes)
        return not mistakes

    assert outcomes(1, 800, RULES, read) == {True, False}


def test_calendars():
    named = {
        "closed": "FREQ=YEARLY;BYDATE=1225",
        "quarters": "FREQ=YEARLY;BYDATE=0101,0401,0701,1001;PERIODS=4",
    }
    calendars = Calendars({name: CalendarDefinition(text) for name, text in named.items()})
    now = datetime(2026, 3, 29, tzinfo=UTC)

    def read(text):
        try:
            schedule = parse_schedule(text, calendars)
        except TextError as mistake:
            offset = mistake.offset
        else:
            following = schedule.next_after(now, ScheduleOrigin.of(ZoneInfo("Europe/Berlin"), None, now))
            assert following is None or following > now
            return True
        assert 0 <= offset <= len(text)
        return False

    assert outcomes(2, 500, SCHEDULES, read) == {True, False}


@pytest.mark.parametrize(("file", "samples"), [("s.sql", [SCRIPT]), ("s.csv", EXPORTS)])
def test_scripts_and_exports(file, samples):
    def read(text):
        others = [ScriptSource(EXPORTS[0], "rules.csv")] if "STEP_NAME" in text else []
        readings = read_sources([ScriptSource(text, file), *others]).chains
        assert readings
        for reading in readings:
            reasons = reading.problems + reading.unknowns
            assert bool(reading.chain) != bool(reasons)
            assert all(str(reason) and reason.position.file in (file, "rules.csv") for reason in reasons)
        return all(reading.chain for reading in readings)

    assert all(map(read, samples))
    assert outcomes(3, 200, samples, read) == {True, False}
