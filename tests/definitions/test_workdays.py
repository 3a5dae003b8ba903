import json

import pytest

from chainflow import templates
from chainflow.workspace.files import Workspace

SETTINGS = """
    vars: {country: bavaria}
    calendars:
      Bavaria: {holidays: DE-BY}
      closed: {file: closed.csv}
      days_off: bavaria, closed
      open: FREQ=DAILY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=days_off
      sunday_to_thursday: FREQ=WEEKLY;BYDAY=SUN,MON,TUE,WED,THU
      fortnightly: FREQ=WEEKLY;INTERVAL=2
"""
# Easter Tuesday.
PARAMS = "params: {day: {type: date, default: 2027-03-30}}"


@pytest.fixture(autouse=True)
def calendars(project):
    project.write("chainflow.yaml", SETTINGS)
    project.write("closed.csv", "2027-03-25\n")


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ("-1, 'bavaria'", "2027-03-25"),
        ("-1, bavaria", "2027-03-25"),
        ("[-1, 0] | min, calendar=vars.country", "2027-03-25"),
        ("-1", "2027-03-29"),
        ("0, 'bavaria'", "2027-03-30"),
        ("4, 'bavaria'", "2027-04-05"),
        ("-1, 'days_off'", "2027-03-24"),
        ("-1, 'open'", "2027-03-24"),
        ("3, 'sunday_to_thursday'", "2027-04-04"),
    ],
)
def test_working_days_follow_the_calendar(project, arguments, wanted):
    file = project.one_step({"run": ["echo", f"{{{{ day | add_workdays({arguments}) }}}}"]}, PARAMS)
    template = Workspace(project.folder).chain(file).steps["s"].run[1]
    assert templates.render(template, {"day": "2027-03-30"}) == wanted


@pytest.mark.parametrize(
    ("calendar", "message"),
    [
        ("'bavria'", "chainflow.yaml has no calendar 'bavria'. Did you mean 'Bavaria'?"),
        ("'b' ~ day", "add_workdays takes a calendar's name in quotes, or a var"),
        ("'fortnightly'", "depend on when it starts. Give it a 'start'."),
    ],
)
def test_a_calendar_that_cannot_be_used_is_reported(project, calendar, message):
    project.one_step({"run": ["echo", f"{{{{ day | add_workdays(1, {calendar}) }}}}"]}, PARAMS)
    assert message in project.cli("validate", code=2).output


def test_a_run_keeps_its_calendar_in_another_process_and_a_new_run_takes_the_edited_one(project):
    step = {"shell": 'echo "$DAY" >> days', "env": {"DAY": "{{ day | add_workdays(-1, 'open') }}"}}
    project.one_step(step, PARAMS)
    project.cli("run", "c", "--detach")
    project.write("closed.csv", "2027-03-01\n")
    assert json.loads(project.spawn("resume", 1, "--format", "json").communicate()[0])["state"] == "SUCCEEDED"
    project.cli("run", "c", "--again")
    assert project.read("days").split() == ["2027-03-24", "2027-03-25"]
