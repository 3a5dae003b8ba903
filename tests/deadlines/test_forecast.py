import math
import random
from datetime import date, timedelta
from xml.etree import ElementTree

import pytest

from chainflow.deadlines import history
from chainflow.protocols.environment import utc_now
from tests.deadlines.histories import DAY, MONTH, record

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


def days_to_breach(found):
    (deadline,) = found["deadlines"]
    days = (deadline[key]["day"] for key in ("earliest", "likely", "latest"))
    return [day and (date.fromisoformat(day) - utc_now().date()).days for day in days]


def lived(project, count, every, seconds_on, has_volume=True):
    """A step with a deadline of 4h. `seconds_on` takes a day, up to 0 for today."""
    project.one_step({"run": "true"}, "deadline: {within: 4h}")
    chance, usual = random.Random(1), [seconds_on(number * every / DAY) for number in range(1 - count, 1)]
    runs = (
        {"s": (each * chance.lognormvariate(0, 0.02), has_volume and round(each * 100))} for each in usual
    )
    record(project, *runs, until=utc_now(), every=every)


def test_a_year_of_slow_growth_gets_a_date_however_often_it_runs(project, monkeypatch):
    monkeypatch.setattr(history, "MAX_SAMPLED_RUNS", 50)
    lived(project, 122, 3 * DAY, lambda day: 13_380 * 1.4 ** (day / 365.25))
    found = project.json("forecast", "c")
    earliest, likely, latest = days_to_breach(found)
    assert (found["runs"], found["growth"]) == (50, pytest.approx(0.4, abs=0.01))
    assert 0 < earliest < 80 == pytest.approx(likely, abs=15)
    assert 80 < latest < 180


@pytest.mark.parametrize("has_volume", [True, False])
def test_thirty_steep_nights_get_a_date_but_no_figure_for_next_year(project, has_volume):
    lived(project, 30, DAY, lambda day: 10_500 + 153 * day, has_volume)
    found = project.json("forecast", "c")
    earliest, likely, latest = days_to_breach(found)
    assert 10 < earliest < 26 == pytest.approx(likely, abs=3)
    assert 26 < latest < 40
    assert (found["growth"], found["years"], bool(found["volume"])) == (None, [], has_volume)
    assert "cannot tell where it will be in a year" in project.cli("forecast", "c").stdout
    svg = project.cli("forecast", "c", "--format", "svg").stdout
    assert f"duration by {'volume' if has_volume else 'date'}" in svg
    assert len(ElementTree.fromstring(svg).findall("{*}circle[@class='run']")) == 30


def test_a_steady_chain_gets_no_date_and_no_answer_for_another_volume(project):
    lived(project, 30, DAY, lambda day: 10_000)
    assert days_to_breach(project.json("forecast", "c"))[1:] == [None, None]
    assert "is likely to hold until" in project.cli("forecast", "c").stdout
    assert "leave out --volume" in project.cli("forecast", "c", "--volume", "9M", code=4).stderr


def test_an_old_trend_says_nothing_of_today(project):
    project.one_step({"run": "true"}, "deadline: {within: 4h}")
    record(project, *({"s": 100 + n} for n in range(10)), until=utc_now() - 12 * MONTH, every=DAY)
    assert days_to_breach(project.json("forecast", "c")) == [None] * 3
    assert "too long ago" in project.cli("forecast", "c").stdout


def test_the_heaviest_day_of_the_week_breaks_the_deadline_first(project):
    def seconds_on(day):
        return 9000 * 1.004**day * (1.4 if (utc_now() + day * DAY).weekday() == 0 else 1)

    lived(project, 60, DAY, seconds_on)
    assert days_to_breach(project.json("forecast", "c"))[1] == pytest.approx(34, abs=8)
    assert "The runs on Mondays take the longest: 3h" in project.cli("forecast", "c").stdout


def test_each_step_follows_the_trend_of_its_own_volume(project):
    def run_of(month):
        pairs = 1e4 * 1.12**month
        return {
            "load": (3000 * 1.03**month, round(1e6 * 1.03**month)),
            "rate": (pairs**2 * 3e-6, round(pairs)),
        }

    project.chain("deadline: {within: 4h}" + CHAIN)
    record(project, *map(run_of, range(-17, 1)), until=utc_now())
    found = project.json("forecast", "c")
    assert sum(seconds for seconds, _ in run_of(468 / 30.44).values()) == pytest.approx(14_400, rel=0.02)
    assert days_to_breach(found)[1] == pytest.approx(468, abs=10)
    assert "rate by +290% a year" in project.cli("forecast", "c").stdout
    at_breach = project.json("forecast", "c", "--volume", found["deadlines"][0]["likely"]["volume"])
    assert at_breach["seconds"]["likely"] == pytest.approx(14_400, rel=0.02)


def test_a_trial_run_is_named_and_does_not_count(project):
    project.one_step({"run": "true"})
    record(
        project,
        {"s": (1, 100)},
        *({"s": (n / 1000, n)} for n in range(10**6, 1_300_001, 10**5)),
        until=utc_now(),
    )
    assert project.json("forecast", "c")["growth"] == pytest.approx(1, abs=1)
    assert "Left out, as far smaller than the others: 1 run" in project.cli("forecast", "c").stdout


def test_a_ladder_of_trial_volumes_is_not_a_yearly_growth(project):
    project.one_step({"run": "true"})
    record(project, *({"s": (n / 100, n)} for n in (100, 10**4, 10**6)), until=utc_now())
    found = project.json("forecast", "c")
    assert (found["growth"], found["years"]) == (None, [])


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
        ([(1, 100), (900, 10**6), (910, 10**6 + 9)], "from 2 successful runs (without 1 far smaller run)"),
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
