import math
from datetime import date, timedelta
from xml.etree import ElementTree

import pytest

from chainflow.protocols.environment import utc_now
from tests.deadlines.histories import record

CHAIN = """
steps: {load: {run: "true"}, rate: {run: "true"}, lookup: {run: "true"}}
rules: ["TRUE -> START load, lookup", "ALL(load, lookup) SUCCEEDED -> START rate", "rate SUCCEEDED -> END"]
"""


def grown(project, head=""):
    """Two years in which the volume has doubled each year, up to 10,000 today."""
    project.chain(head + CHAIN)
    volumes = [round(10_000 * 2 ** (-month / 12)) for month in range(24, -1, -1)]
    instances = [{"load": (n / 10, n), "rate": n**2 / 1e5, "lookup": (5, 200)} for n in volumes]
    record(project, *instances, until=utc_now())


def test_each_step_gets_its_law_and_the_chain_its_duration(project):
    grown(project)
    found = project.json("forecast", "c", "--volume", "50,000")
    steps = {
        step["step"]: (step["law"], step["volume"], round(step["seconds"]["likely"], -1))
        for step in found["steps"]
    }
    assert steps == {
        "load": ("linear", 50_000, 5000),
        "rate": ("quadratic", None, 25_000),
        "lookup": (None, 200, 0),
    }
    assert found["seconds"]["low"] < 30_000 == pytest.approx(found["seconds"]["likely"], rel=0.01)
    assert (found["critical_path"], found["growth"]) == (["load", "rate"], pytest.approx(1, abs=0.01))


@pytest.mark.parametrize(("options", "years"), [([], 1), (["--growth", "40%"], math.log(2, 1.4))])
def test_the_day_on_which_the_deadline_breaks(project, options, years):
    grown(project, "deadline: {within: 6000s}")
    (deadline,) = project.json("forecast", "c", *options)["deadlines"]
    earliest, likely, latest = (
        date.fromisoformat(deadline[k]["day"]) for k in ("earliest", "likely", "latest")
    )
    assert deadline["likely"]["volume"] == pytest.approx(20_000, rel=0.01)
    assert abs(likely - (utc_now() + timedelta(days=365.25 * years)).date()) < timedelta(days=5)
    assert earliest < likely < latest


def test_a_calendar_deadline_allows_what_it_leaves_the_tightest_firing(project):
    fifth_weekday = "FREQ=MONTHLY;BYDAY=MON,TUE,WED,THU,FRI;BYSETPOS=5"
    grown(
        project, f"jobs: {{j: {{schedule: '@monthly', timezone: UTC, deadline: {{at: '{fifth_weekday}'}}}}}}"
    )
    assert project.json("forecast", "c")["deadlines"][0]["allowed_seconds"] == 4 * 86_400


def test_the_table_and_the_chart(project):
    grown(project)
    text = project.cli("forecast", "c", "--within", "10m").stdout
    assert "Worse than linear: rate." in text
    assert "The deadline, 10m after the planned time, is broken already" in text
    svg = project.cli("forecast", "c", "--within", "1h", "--format", "svg").stdout
    assert len(ElementTree.fromstring(svg).findall("{*}circle[@class='run']")) == 25
    assert "deadline 1h" in svg
    assert "style" not in svg


@pytest.mark.parametrize(
    "options", [["--volume", "1"], ["--volume", "1e15"], ["--growth", "9999%"], ["--growth", "-99%"]]
)
@pytest.mark.parametrize("output", ["text", "svg"])
def test_far_questions_get_an_answer(project, options, output):
    project.one_step({"run": "true"}, "deadline: {within: 1h}")
    record(project, {"s": (12, 1000)}, {"s": (38, 3000)}, {"s": (330, 10_000)})
    assert "deadline" in project.cli("forecast", "c", *options, "--format", output).stdout


@pytest.mark.parametrize(
    ("instances", "reason"),
    [
        ([], "no successful run yet"),
        ([5, 6, 7], "none of its steps reports a volume"),
        ([(5, 100), (9, 200)], "it needs 3 different volumes, and has 2"),
        ([(5, 100), (5, 101), (6, 102)], "100 to 102, are too close together"),
    ],
)
def test_a_thin_history_gets_a_refusal(project, instances, reason):
    project.one_step({"run": "true"})
    record(project, *({"s": instance} for instance in instances))
    assert reason in project.cli("forecast", "c", code=4).stderr


@pytest.mark.parametrize(
    "words",
    ["--volume 0", "--volume 50.000", "--volume many", "--growth 0.4", "--growth -100%", "--within 0"],
)
def test_unclear_options_are_refused(project, words):
    assert words.split()[0] in project.cli("forecast", "c", *words.split(), code=2).stderr
