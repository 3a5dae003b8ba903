import pytest

from chainflow import templates
from chainflow.oracle.translation.intervals import as_calendar
from chainflow.oracle.translation.passwords import MASK, masked, masked_arguments
from tests.oracle.scripts import CHAIN, chain, imported_chain, remarks

JOB = "ds.create_job('j', 'CHAIN', 'c', {});"


def program(kind, action, *arguments):
    defined = "".join(f"ds.define_program_argument('p', {n}, {text});" for n, text in enumerate(arguments, 1))
    return f"SET DEFINE OFF\n{CHAIN} ds.create_program('p', '{kind}', q'~{action}~', {len(arguments)}); {defined} ds.enable('p');"


def job(arguments, more=""):
    return imported_chain(CHAIN + JOB.format(arguments) + more).draft.file.get("jobs", {}).get("j")


def test_an_executable_keeps_each_argument_whole_and_as_text():
    texts = ["a b; $(c)", "{{ 7 * 7 }} {%", "{{{"]
    step = chain(
        program("EXECUTABLE", "/opt/my load.sh", *(f"NULL, 'VARCHAR2', '{text}'" for text in texts))
    ).steps["a"]
    assert [templates.render(word, {}) for word in step.run] == ["/opt/my load.sh", *texts]


@pytest.mark.parametrize(
    ("script", "sql"),
    [
        (program("PLSQL_BLOCK", "begin x := q'[it's :no]'; end;"), "begin x := q'[it's :no]'; end;"),
        (program("plsql_block", "tidy; other"), "BEGIN\ntidy; other\n;\nEND;"),
        (program("STORED_PROCEDURE", "hr.load", "'a', 'VARCHAR2', 'O''Neil'", "'b', 'NUMBER', NULL"), "BEGIN hr.load('O''Neil', NULL); END;"),
        (program("STORED_PROCEDURE", "load") + "ds.define_metadata_argument('p', 'job_subname', 1);", "BEGIN load('A'); END;"),
    ],
)  # fmt: skip
def test_plsql_becomes_a_sql_step(script, sql):
    step = chain(script).steps["a"]
    assert (step.sql, step.connection) == (sql, "oracle")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (CHAIN, "the program p is not defined here"),
        (program("BACKUP_SCRIPT", "backup database;"), "is of type BACKUP_SCRIPT"),
        (program("EXECUTABLE", "x", "NULL, 'VARCHAR2'"), "has no value for argument 1"),
        (
            f"{CHAIN} ds.create_program('p', 'EXECUTABLE', '&root' || home || '/x');",
            "the value of home is known only",
        ),
    ],
)
def test_a_program_that_cannot_be_imported_gets_a_disabled_stand_in(script, reason):
    assert reason in remarks(script)
    assert imported_chain(script).draft.settings["programs"]["p"]["enabled"] is False


def test_attributes_of_steps_carry_over_or_are_listed():
    script = f"""{CHAIN} ds.alter_chain('c', 'a', 'RESTART_ON_FAILURE', TRUE); ds.alter_chain('c', 'a', 'PAUSE', TRUE);
        ds.alter_chain('c', 'a', 'SKIP', TRUE); ds.alter_chain('c', 'a', 'SKIP', FALSE);
        ds.alter_chain('c', 'a', 'DESTINATION_NAME', char_value => 'far');
        ds.set_attribute('c', 'evaluation_interval', INTERVAL '0 1:30' DAY(3) TO MINUTE);"""
    file = imported_chain(script).draft.file
    assert file["steps"]["a"] == {"program": "p", "pause": True, "retries": 6, "retry_backoff": 10}
    assert file["evaluation_interval"] == "1h30m"
    assert "DESTINATION_NAME of a has no counterpart" in remarks(script)


def test_event_steps_become_waits():
    steps = imported_chain(f"""{CHAIN}
        ds.create_file_watcher('w', '/in', 'eod*.csv', 'cred', steady_state_duration => NUMTODSINTERVAL(30, 'second'));
        ds.define_chain_event_step('c', 'file', NULL, 'w');
        ds.define_chain_event_step('c', 'queue', 'tab.user_data.x = 1', 'hr.orders, agent', INTERVAL '2' HOUR);
        ds.define_chain_event_step('c', 'named', 'go');
    """).draft.file["steps"]
    assert list(steps.values())[1:] == [
        {"wait": {"file": "/in/eod*.csv", "steady": "30s"}},
        {"wait": {"event": "orders"}, "timeout": "2h"},
        {"wait": {"event": "go"}},
    ]


@pytest.mark.parametrize(
    ("start", "keys"),
    [
        ("SYSTIMESTAMP", {}),
        ("TRUNC(SYSDATE) + 1 + 2/24", {"start": "2001-01-01 02:00:00"}),
        ("""TO_DATE('2026-03-01T06:00', 'YYYY-MM-DD"T"HH24:MI')""", {"start": "2026-03-01 06:00:00"}),
        ("SYSTIMESTAMP AT TIME ZONE 'US/Eastern'", {"timezone": "US/Eastern"}),
        ("DATE '2026-03-01' + 6/24", {"start": "2026-03-01 06:00:00"}),
        ("TO_DATE('01-MAR-26 06.30 PM', 'DD-MON-RR HH.MI AM')", {"start": "2026-03-01 18:30:00"}),
        ("TIMESTAMP '2026-03-01 06:00:00.5 EUROPE/VIENNA'", {"timezone": "Europe/Vienna", "start": "2026-03-01 06:00:00"}),
        ("TO_TIMESTAMP_TZ('2026/03/01 06:00:00.000000 +01:00', 'yyyy/mm/dd hh24:mi:ss.ff tzr')", {"timezone": "Etc/GMT-1", "start": "2026-03-01 06:00:00"}),
        ("TO_TIMESTAMP_TZ('01-MAR-2026 06.00.00,000000000 AM ASIA/TOKYO', 'DD-MON-RRRR HH.MI.SSXFF AM TZR', 'NLS_DATE_LANGUAGE=english')", {"timezone": "Asia/Tokyo", "start": "2026-03-01 06:00:00"}),
        ("TIMESTAMP '2026-03-01 06:00:00 +05:30'", {"start": "2026-03-01 06:00:00+05:30"}),
    ],
)  # fmt: skip
def test_a_job_arrives_disabled_with_its_start(start, keys):
    found = job(f"start_date => {start}, repeat_interval => 'FREQ=DAILY', enabled => TRUE")
    assert found == {"schedule": "FREQ=DAILY", "enabled": False, **keys}


def test_a_job_keeps_its_limits_and_an_event_becomes_its_trigger():
    limits = """ds.set_attribute('j', 'max_runs', '10'); ds.set_attribute('j', 'MAX_FAILURES', 3);
        ds.set_attribute('j', 'schedule_limit', INTERVAL '90' MINUTE); ds.set_attribute('j', 'restartable', TRUE);
        ds.set_attribute('j', 'max_run_duration', INTERVAL '1' DAY); ds.set_attribute_null('j', 'max_run_duration');"""
    assert job("queue_spec => 'hr.orders, agent'", limits) == {
        "trigger": {"event": "orders"},
        "enabled": False,
        "max_runs": 10,
        "max_failures": 3,
        "schedule_limit": "1h30m",
        "restarts": 6,
    }


def test_schedules_that_a_job_names_come_along():
    found = imported_chain(f"""{CHAIN}
        ds.create_schedule('off', repeat_interval => 'FREQ=YEARLY;BYDATE=1225');
        ds.create_schedule('daily', NULL, 'FREQ=DAILY;EXCLUDE=OFF');
        ds.create_job('j', 'daily', 'CHAIN', 'c');
    """)
    assert found.chain.spec.jobs["j"].schedule.text == "FREQ=DAILY;EXCLUDE=OFF"
    assert found.draft.settings["calendars"] == {"off": "FREQ=YEARLY;BYDATE=1225"}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("enabled => TRUE", "it does not repeat"),
        ("repeat_interval => 'FREQ=DAYLY'", "its schedule cannot be used"),
        ("repeat_interval => 'LAST_DAY(SYSDATE)'", "no calendar is known to match"),
        ("0, DATE '2026-01-01', 'FREQ=YEARLY;BYDATE=20200101'", "its schedule matches no time"),
    ],
)
def test_a_job_that_cannot_be_imported_is_listed(arguments, reason):
    assert job(arguments) is None
    assert f"the job j is left out, since {reason}" in remarks(CHAIN + JOB.format(arguments))


@pytest.mark.parametrize(
    ("interval", "calendar"),
    [
        ("SYSDATE+1", "FREQ=DAILY"),
        ("sysdate + 14", "FREQ=WEEKLY;INTERVAL=2"),
        ("SYSDATE+30/1440", "FREQ=MINUTELY;INTERVAL=30"),
        ("SYSDATE + (((1/24)/60))", "FREQ=MINUTELY"),
        ("SYSTIMESTAMP + INTERVAL '6' HOUR", "FREQ=HOURLY;INTERVAL=6"),
        ("trunc(sysdate+1)+4.5/24", "FREQ=DAILY;BYHOUR=4;BYMINUTE=30;BYSECOND=0"),
        ("TRUNC(SYSTIMESTAMP,'MI')+5/24/60", "FREQ=MINUTELY;INTERVAL=5;BYSECOND=0"),
        ("TRUNC(SYSDATE) + 4/24", None),
        ("TRUNC(SYSDATE, 'MM') + 1", None),
        ("TRUNC(SYSDATE, model) + 1", None),
        ("SYSDATE - 1", None),
        ("SYSDATE + 1/0", None),
    ],
)
def test_simple_intervals_become_calendars(interval, calendar):
    assert as_calendar(interval) == calendar


def test_mail_becomes_a_channel_and_subscriptions():
    found = imported_chain(
        CHAIN
        + JOB.format("repeat_interval => 'SYSDATE+1'")
        + """ds.add_job_email_notification('j', 'dba@example.com, a+b@example.com', 'db@example.com',
             '%job_name%: %error_code% {{ x }}', events => 'job_failed, JOB_BROKEN, job_started');"""
    )
    ((channel, url),) = found.draft.settings["channels"].items()
    notify = found.chain.spec.jobs["j"].notify
    assert url == "mailto://${SMTP_HOST}?to=dba%40example.com,a%2Bb%40example.com&from=db%40example.com"
    assert notify.failed[0].to == notify.broken[0].to == (channel,)
    assert templates.render(notify.failed[0].title, {"job": "j", "error_code": 7}) == "j: 7 {{ x }}"
    assert "no mail is sent for JOB_STARTED" in str(found.remarks)


@pytest.mark.parametrize(
    "text",
    [
        "sqlplus -s scott/tiger9@prod @x.sql",
        "/u01/bin/sqlplus -S -L scott/tiger9 @x.sql",
        "expdp userid='system/tiger9' full=y",
        'rman target sys/"tiger9 b"',
        "CREATE USER x IDENTIFIED BY tiger9;",
        "ftp.login(p_user => 'x', p_password => 'tiger9')",
        "l_pwd CONSTANT VARCHAR2(30) := 'tiger9';",
        "export PGPASSWORD=tiger9",
        "load --password tiger9",
        "mysql -u x -ptiger9",
        "curl -u x:tiger9 https://x:tiger9@example.com",
        "the known one is s3cr3t.",
    ],
)
def test_passwords_are_masked(text):
    for result in (masked(text, ["s3cr3t"]), " ".join(masked_arguments(text.split(), ["s3cr3t"]))):
        assert MASK in result
        assert "tiger9" not in result
        assert "s3cr3t" not in result


@pytest.mark.parametrize(
    "text",
    [
        "sqlplus / as sysdba @/opt/x.sql",
        "sqlplus $USER/$PASSWORD@db",
        "scp /in/a/b@c host:",
        "PASSWORD=$SECRET; bypass=1",
        "UPDATE t SET password = :p, n = a/b WHERE x = y",
        "login(p_password => l_password)",
    ],
)
def test_what_is_no_password_is_left_alone(text):
    assert masked(text) == text
