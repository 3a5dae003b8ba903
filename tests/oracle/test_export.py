from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from chainflow.calendars.model import ScheduleOrigin
from chainflow.calendars.schedule import parse_schedule
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from chainflow.definitions.settings import read_settings
from chainflow.oracle.export.jobs import cron_as_calendar
from chainflow.oracle.export.script import export
from chainflow.protocols.errors import InvalidDefinition
from tests.oracle.scripts import imported_chain

SETTINGS = read_settings("""
connections: {a: "sqlite://", b: "sqlite://"}
channels: {chat: "slack://x", mail: "mailtos://me:tiger9@example.com?to=dba@example.com"}
calendars: {bavaria: {holidays: DE-BY}}
""")
BERLIN = ZoneInfo("Europe/Berlin")


def exported(text):
    return export(read_chain(Document(text, "c.yaml"), SETTINGS), SETTINGS, BERLIN)


def test_all_that_oracle_cannot_express_is_refused_by_name():
    with pytest.raises(InvalidDefinition) as refusal:
        exported("""\
params: {day: {default: x}}
steps:
  py: {python: "m:f"}
  slow: {run: x, timeout: 1h, retries: 2}
  dated: {run: "x {{ day }}"}
  one: {sql: "SELECT :day", connection: a}
  two: {sql: SELECT 1, connection: a}
  three: {sql: SELECT 1, connection: b}
  a_name_that_is_far_too_long: {run: x}
rules: |
  py EXIT_STATUS = 'X' -> START slow
  :day = 'x' -> START one
  OTHERWISE -> END 1
jobs:
  c: {schedule: "0 0 L * *"}
  j: {schedule: "FREQ=DAILY;EXCLUDE=bavaria", notify: {failed: chat}}
""")
    assert [
        (each.position.line, each.message.removeprefix("Oracle cannot express "))
        for each in refusal.value.problems
    ] == [
        (1, "'params'."),
        (3, "'python' of step py."),
        (4, "'timeout' of step slow."),
        (4, "'retries' of step slow (it has only 'retries: 6, retry_backoff: 10')."),
        (5, "step dated, which has a template."),
        (6, "step one, which has the parameter :day."),
        (8, "several connections (a, b): all SQL runs where the chain is."),
        (9, "the name 'a_name_that_is_far_too_long', which is over 24 bytes."),
        (11, "EXIT_STATUS."),
        (12, "the parameter :day."),
        (13, "OTHERWISE. Without it, 'chainflow validate' offers plain rules."),
        (15, "two things called 'c': chains, jobs and programs share their names."),
        (15, "the cron line '0 0 L * *'. Write it as a FREQ= expression."),
        (16, "the calendar bavaria, which is a list of dates or holidays."),
        (16, "the channel chat, which is not a mailto:// URL with a plain 'to='."),
    ]


def test_text_cannot_leave_its_string():
    script = exported("""
description: "'); DROP TABLE t; --\\n/\\nhost rm &x"
steps: {a: {run: x}}
rules: [TRUE -> START a]
""")
    assert "SET DEFINE OFF" in script
    assert (
        "    comments => '''); DROP TABLE t; --' || CHR(10) ||\n      '/' || CHR(10) ||\n      'host rm &x');\n"
    ) in script


def test_a_job_takes_its_zone_and_its_mail_along_but_no_password():
    script = exported("""
steps: {a: {run: x}}
rules: [TRUE -> START a]
notify: {failed: {to: mail, title: "{{ job }} failed"}, stalled: mail}
jobs: {j: {schedule: "30 2 * * 1-5"}}
""")
    assert "tiger9" not in script
    assert "DBMS_SCHEDULER.ENABLE('j');" in script
    job = imported_chain(script).draft.file["jobs"]["j"]
    assert (job["timezone"], job["schedule"]) == (
        "Europe/Berlin",
        "FREQ=DAILY;BYDAY=MON,TUE,WED,THU,FRI;BYHOUR=2;BYMINUTE=30;BYSECOND=0",
    )
    assert job["notify"]["failed"] == {"to": job["notify"]["stalled"], "title": "{{ job }} failed"}


@pytest.mark.parametrize(
    "line",
    [
        "30 2 * * *",
        "*/20 1-3 * * sun,7",
        "0 * 28-31 3,10 *",
        "15 0 2 */2 * */3",
        "@monthly",
        "0 2 * * sat-sun",
        "0 2 * * fri-tue/2",
    ],
)
def test_a_cron_line_and_its_calendar_fire_alike(line):
    cron = parse_schedule(line)
    calendar = parse_schedule(cron_as_calendar(cron))
    for moment in (datetime(2026, 3, 28, tzinfo=UTC), datetime(2026, 10, 24, tzinfo=UTC)):
        origin = ScheduleOrigin.of(BERLIN, None, moment)
        for _ in range(40):
            following = cron.next_after(moment, origin)
            assert calendar.next_after(moment, origin) == following
            moment = following


def one_step(keys):
    return exported(f"steps: {{a: {keys}}}\nrules: [TRUE -> START a, a COMPLETED -> END]")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT f() FROM dual",
        "/* why */ ((select 1 FROM dual))",
        "DELETE FROM t; WITH x AS (SELECT 1) SELECT * FROM x",
    ],
)
def test_a_bare_query_is_fetched_in_a_loop(sql):
    query = sql.removeprefix("/* why */ ").removeprefix("DELETE FROM t; ")
    imported = imported_chain(one_step(f'{{sql: "{sql}", connection: a}}')).chain.steps["a"].sql
    assert imported.endswith(f"BEGIN FOR fetched IN ({query}) LOOP NULL; END LOOP; END;")
    assert ("DELETE FROM t" in imported) == ("DELETE" in sql)


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ("{run: bin/load.sh}", "bin/load.sh"),
        ("{run: python load.py}", "python"),
        ("{run: /usr/bin/python load.py}", "load.py"),
        ("{shell: 'date && ./load -v'}", "./load"),
        ("{shell: 'date; bin/load'}", "bin/load"),
        ("{run: /opt/load.sh /opt/x.sql}", None),
        ("{shell: 'date; /opt/../load.sh'}", None),
    ],
)
def test_a_relative_path_gets_a_todo(keys, path):
    todo = [line.partition(",")[0] for line in one_step(keys).splitlines() if "TODO" in line]
    assert todo == ([f"-- TODO: step a runs '{path}'"] if path else [])


def test_the_command_shows_its_todos(project):
    project.one_step({"run": "./load.sh"})
    assert "'./load.sh', a relative path" in project.cli("export", "c").stderr
    assert [each["code"] for each in project.json("export", "c")["todo"]] == ["relative-path"]


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ("sql: 'BEGIN; DELETE FROM t; COMMIT;'", "begins a transaction"),
        ("sql: 'DELETE FROM u; START TRANSACTION; DELETE FROM t'", "begins a transaction"),
        ("sql: 'begin immediate; DELETE FROM t; COMMIT'", "begins a transaction"),
        ("sql: DELETE FROM t, transaction: false", "'transaction' of step a"),
    ],
)
def test_transactions_that_oracle_lacks_are_refused(keys, refusal):
    with pytest.raises(InvalidDefinition, match=refusal):
        one_step(f"{{{keys}, connection: a}}")


def test_a_commit_of_the_scripts_own_is_kept():
    assert "''COMMIT''" in one_step("{sql: 'DELETE FROM t; COMMIT; DELETE FROM u', connection: a}")
