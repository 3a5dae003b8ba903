"""`calendars:` in chainflow.yaml, and the files of dates that it names."""

from datetime import UTC, date, datetime

import pytest

from chainflow.calendars.expression import NEUTRAL_ORIGIN
from chainflow.definitions.loader import read_pinned_chain
from chainflow.definitions.settings import SettingsFile
from chainflow.protocols.errors import InvalidDefinition
from chainflow.workspace.files import Workspace


def days(project, name="days"):
    found = Workspace(project.folder).settings.calendars[name].days_of(2026, NEUTRAL_ORIGIN)
    return [f"{date.fromordinal(day):%m%d}" for day in sorted(found)]


def problems(project):
    with pytest.raises(InvalidDefinition) as caught:
        days(project)
    return [f"{problem.position}: {problem.message}" for problem in caught.value.problems]


def dates_file(project, content):
    project.write("chainflow.yaml", "calendars: {days: {file: days.csv}}")
    (project.root / "days.csv").write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    "value",
    [
        "[2026-05-04, 24.12.2026]",
        "{dates: [20260504, 2026-12-24, 2026-12-24]}",
        "FREQ=YEARLY;BYDATE=0504,1224",
        "{schedule: 'FREQ=YEARLY;BYDATE=0101,0504,1224', start: 2026-02-01}",
    ],
)
def test_forms_of_a_calendar(project, value):
    project.write("chainflow.yaml", f"calendars:\n  Days: {value}")

    assert days(project) == ["0504", "1224"]


def test_categories_of_holidays(project):
    project.write(
        "chainflow.yaml",
        "calendars: {a: {holidays: de-bayern}, b: {holidays: DE-BY, categories: [Public, catholic]}}",
    )

    assert set(days(project, "b")) - set(days(project, "a")) == {"0815"}


@pytest.mark.parametrize(
    ("value", "place", "message"),
    [
        ("[2026-05-04, 2026-02-30]", "2:22", "is not a date"),
        ("FREQ=DAILY;EXCLUDE=nope", "2:28", "expected a calendar"),
        ("{schedule: FREQ=DAILY;BYHOUR=25}", "2:38", "expected an hour"),
        ("b\n  b: days+1D\n  c: b", "3:6", "days -> b -> days"),
        ("[]\n  DAYS: []", "3:3", "names ignore case"),
        ("[]\n  daily: []", "3:3", "a word of the schedule language"),
        ("{holidays: XX}\n  user: days", "2:20", "no holidays are known for 'XX'"),
        ("{holidays: DE, categories: bank}", "2:20", "no holidays of the category 'bank'"),
        ("{holiday: DE}", "2:10", "Did you mean 'holidays'?"),
        ("{holidays: DE, dates: []}", "2:10", "not both"),
        ("{holidays: DE, start: 2026-01-01}", "2:24", "goes with 'schedule' only"),
        ("{file: gone.csv}", "2:16", "cannot read the file"),
        ("closed.csv", "2:9", "write {file: closed.csv}"),
        ("2026-12-24", "2:9", "write a list"),
        ("", "2:3", "has no value"),
    ],
)
def test_a_mistake_is_reported_once_and_in_its_place(project, value, place, message):
    project.write("chainflow.yaml", f"calendars:\n  days: {value}")

    [problem] = problems(project)

    assert problem.startswith(f"chainflow.yaml:{place}: ")
    assert message in problem


@pytest.mark.parametrize(
    "content",
    [
        "2026-05-04\n2026-12-24",
        "\ufeffdate,name\r\n2026-05-04,Bridge day\r\n\r\n2026-12-24,Eve\r\n,\r\n",
        "sep=;\n2026 closures\nExported on 2025-11-03\nName;Datum\nBrücke;04.05.2026\nHeiligabend;24.12.2026\n",
        "# shut\n2026-05-04 Bridge day  # was 2026-05-05\n\t20261224\n",
        '"Monday, May 4, 2026","two\nlines"\n"Thu 24 Dec 2026",x\n',
        "04/05/2026\n24/12/2026\n",
        "5/4/2026 12:00:00 AM\n12/24/2026 12:00:00 AM\n",
        "DAY\n-----------\n04-MAY-2026\n\nDAY\n-----------\n24-DEC-2026\n",
        "2026-05-04T00:00:00\r2026-12-24 00:00:00.000\r",
    ],
)
def test_a_file_of_dates_as_people_save_it(project, content):
    dates_file(project, content)

    assert days(project) == ["0504", "1224"]


@pytest.mark.parametrize(
    ("content", "place", "message"),
    [
        ("2026-13-04\n2026-12-24", "days.csv:1:1", "is not a date"),
        ("2026-0504\n2026-12-24", "days.csv:1:1", "no date on this line"),
        ("2026-05-04\nChristmas", "days.csv:2:1", "no date on this line"),
        ("date\n46146", "days.csv:2:1", "Format the column as dates"),
        ("x,04/05/2026", "days.csv:1:3", "could be 2026-04-05 or 2026-05-04"),
        ("2026-12-24..2026-12-31", "days.csv:1:13", "a second date"),
        ("2026-12-24 - 31", "days.csv:1:1", "a second date"),
        ("2026-12-23T23:00:00Z", "days.csv:1:1", "whole days"),
        ("Printed,2025-11-03\n2026-05-04,a\n2026-12-24,b", "days.csv:1:9", "not in the column"),
        ("2026-05-04,Brücke".encode("cp1252"), "days.csv:1:14", "Save the file as UTF-8"),
        ("date,name\n", "chainflow.yaml:1:26", "has no dates"),
        ("BEGIN:VCALENDAR\nDTSTART:20260504", "chainflow.yaml:1:26", "iCalendar"),
        pytest.param("2026-05-04\n" * 50_001, "chainflow.yaml:1:26", "at most 50,000 lines", id="long"),
    ],
)
def test_a_doubtful_file_of_dates_is_refused(project, content, place, message):
    dates_file(project, content)

    [problem] = problems(project)

    assert problem.startswith(f"{place}: ")
    assert message in problem


def test_a_pinned_chain_is_readable_and_can_be_given_its_calendars_back(project):
    project.write("chainflow.yaml", "calendars: {days: [2026-05-04]}")
    file = project.one_step({"run": "true"}, "jobs: {j: {schedule: days+1D}}")
    moment = datetime(2026, 1, 1, tzinfo=UTC)

    pinned = read_pinned_chain(file.read_text(), file.name, {}).spec.jobs["j"].schedule
    resolved = Workspace(project.folder).settings.resolved(pinned)

    assert pinned.next_after(moment, NEUTRAL_ORIGIN) is None
    assert resolved.next_after(moment, NEUTRAL_ORIGIN) == datetime(2026, 5, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("schedule: FREQ=DAILY;EXCLUDE=nope", "expected a calendar"),
        ("schedule: FREQ=DAILY;INTERVAL=7;BYDAY=MON, start: 2026-01-01", "from its start on"),
        ("schedule: '@monthly', start: 2026-01-02, end: 2026-01-31", "between its start and its end"),
    ],
)
def test_a_job_that_cannot_fire_is_invalid(project, keys, message):
    project.one_step({"run": "true"}, f"jobs:\n  j: {{{keys}}}")

    [finding] = project.json("validate", code=2)["chains"][0]["findings"]

    assert finding["line"] == 2
    assert message in finding["message"]


def test_editors_are_told_of_all_three_forms():
    calendar = SettingsFile.model_json_schema()["properties"]["calendars"]["additionalProperties"]

    assert [form.get("type", "object") for form in calendar["anyOf"]] == ["object", "string", "array"]
