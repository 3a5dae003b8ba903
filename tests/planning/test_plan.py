"""Times are in minutes from 0, which is the present."""

import random

import pytest

from chainflow.planning.expected import Capacity, ExpectedRun, OverlapPolicy
from chainflow.planning.network import Activity, Goal, Hold, HoldKind, Network, SlotUse
from chainflow.planning.plan import PlanModel

UNKNOWN, FAILED = Hold(HoldKind.UNKNOWN_DURATION, "is unknown"), Hold(HoldKind.FAULT, "FAILED")
WAITS = Hold(HoldKind.OUTSIDE, "waits")


def run(name, *steps, at=0, needs=(), due=None, pool=None, **more):
    """A line of steps, each of which is a duration or a hold."""
    activities = tuple(
        Activity(
            f"s{place}",
            0 if isinstance(step, Hold) else step,
            (place - 1,) if place else (),
            slot=None if step is WAITS else SlotUse(pool),
            hold=step if isinstance(step, Hold) else None,
        )
        for place, step in enumerate(steps)
    )
    goal = Goal(len(steps) - 1, sum(each.seconds for each in activities))
    return ExpectedRun(
        chain=name,
        network=Network(activities, {"": goal}),
        planned=at,
        not_before=at,
        needs=dict.fromkeys(needs),
        deadlines={"": due} if due else {},
        **more,
    )


def plan(*runs, slots=32):
    return PlanModel(runs, Capacity({None: slots}, {"db": 1}), 0)


def critical(model):
    return [[each.chain for each in path] for path in model.critical_paths(model.runs)]


def test_a_diamond():
    a = run("a", 20, 40, at=60)
    b, c = run("b", 60, needs=[a]), run("c", 10, at=150, needs=[a])
    d = run("d", 30, needs=[b, c], due=360)
    model = plan(a, b, c, d)
    assert [(model.start(r), model.finish(r)) for r in model.runs] == [
        (60, 120),
        (120, 180),
        (150, 160),
        (180, 210),
    ]
    assert [model.latest_start(r) for r in model.runs] == [210, 270, 320, 330]
    assert [model.slack(r) for r in model.runs] == [150, 150, 170, 150]
    assert critical(model) == [["a", "b", "d"]]


def test_what_no_deadline_depends_on_has_no_latest_start_and_the_last_finish_is_critical():
    a, other = run("a", 10), run("other", 15)
    model = plan(a, run("b", 10, needs=[a]), other)
    assert (model.latest_start(a), model.slack(a), critical(model)) == (None, None, [["a", "b"]])


@pytest.mark.parametrize("limit", [{"pool": "db"}, {}])
def test_runs_below_that_would_queue_for_a_slot_bring_the_latest_start_forward(limit):
    a = run("a", 10)
    first, second = run("first", 5, needs=[a]), run("second", 5, needs=[a])
    b, c = run("b", 60, at=100, needs=[first], **limit), run("c", 60, at=200, needs=[second], **limit)
    model = plan(a, first, second, b, c, run("d", 10, needs=[b, c], due=400), slots=32 if limit else 1)
    assert model.latest_start(a) == (255 if limit else 250)


def test_the_least_slack_gets_the_slot_even_if_the_deadline_is_further_down():
    bulk, loose, feeder = run("bulk", 10), run("loose", 10, due=100), run("z", 10)
    model = plan(bulk, loose, feeder, run("report", 80, needs=[feeder], due=150), slots=2)
    assert [model.start(each) for each in (feeder, loose)] == [0, 0]
    assert (model.finish(bulk), [each.chain for each in model.runs_to(bulk)][-1]) == (20, "bulk")


def test_an_unknown_duration_clouds_what_follows_it_by_a_need_or_by_a_pool_and_nothing_else():
    top = run("top", 5)
    a = run("a", UNKNOWN, pool="db", needs=[top])
    below, in_pool, apart = (
        run("below", 10, needs=[a], due=99),
        run("p", 10, at=9, pool="db"),
        run("x", 10, at=9),
    )
    model = plan(top, a, below, in_pool, apart)
    assert [model.finish(each) for each in model.runs] == [5, None, None, None, 19]
    assert {model.root_cause(each).run for each in (a, below, in_pool)} == {a}
    assert [model.latest_start(each) for each in (top, a, below)] == [None, None, 89]
    assert model.slack(top) is None


def test_a_fault_is_the_root_cause_before_a_wait_and_has_a_time_to_be_mended_by():
    waiting, failed = run("waiting", 5, WAITS, 20), run("failed", 30, hold=FAILED)
    middle = run("middle", 60, needs=[waiting, failed])
    early, late = run("early", 10, needs=[middle], due=200), run("late", 10, needs=[middle], due=300)
    model = plan(waiting, failed, middle, early, late)
    cause = model.root_cause(late)
    assert (cause.run, model.finish(late), model.finish_at_best(late)) == (failed, None, 100)
    assert [model.go_on_by(each, "", each.deadlines[""], cause).at for each in (early, late)] == [100, 200]
    assert critical(model) == [["failed", "middle", "early"]]


@pytest.mark.parametrize(
    ("policy", "starts"),
    [
        (OverlapPolicy("allow"), [0, 10, 20, 30]),
        (OverlapPolicy("wait"), [0, 25, 50, 75]),
        (OverlapPolicy("wait", is_replaced=True), [0, None, 25, 50]),
        (OverlapPolicy("wait", most_delay=16), [0, 25, None, None]),
        (OverlapPolicy("skip"), [0, None, None, 30]),
    ],
)
def test_overlap(policy, starts):
    model = plan(*(run("c", 25, at=at, job="j", overlap=policy) for at in (0, 10, 20, 30)))
    assert [model.start(each) for each in model.runs] == starts
    assert all("skipped" in model.root_cause(r).hold.text for r in model.runs if model.start(r) is None)


def test_a_need_that_times_out_and_a_circle_have_no_finish():
    slow, a = run("slow", 50), run("a", 1)
    hasty, b = run("hasty", 1), run("b", 1, needs=[a])
    hasty.needs[slow], a.needs[b] = 40, None
    model = plan(slow, hasty, a, b, below := run("below", 1, needs=[b], due=9))
    assert model.root_cause(hasty).describe() == "hasty times out before slow is done"
    assert "circle" in model.root_cause(below).describe()


def test_putting_a_run_off_lifts_its_hold_but_not_what_is_unknown():
    failed, waiting, unknown = run("f", 10, hold=FAILED), run("w", WAITS, 10, started=-5), run("u", UNKNOWN)
    for each in (failed, waiting, unknown):
        each.put_off(30)
    model = plan(failed, waiting, unknown)
    assert [model.finish(each) for each in model.runs] == [40, 40, None]


def test_a_line_of_runs_too_long_for_recursion():
    runs = [run("c0", 1, hold=FAILED)]
    for number in range(1, 1500):
        runs.append(run(f"c{number}", 1, needs=runs[-1:]))
    runs[-1].deadlines[""] = 2000
    model = plan(*runs)
    assert (model.root_cause(runs[-1]).run, model.latest_start(runs[0])) == (runs[0], 500)
    assert model.finish_range(runs[-1]) == (1500, 1500, 1500)


def random_night(seed):
    chance, runs = random.Random(seed), []
    for number in range(12):
        steps = [chance.randint(1, 30) for _ in range(chance.randint(1, 3))]
        needs = chance.sample(runs, min(len(runs), chance.randint(0, 3)))
        due = chance.choice([None, chance.randint(700, 900)])
        runs.append(run(f"c{number}", *steps, at=chance.randint(0, 60), needs=needs, due=due))
    return runs


@pytest.mark.parametrize("seed", range(10))
def test_a_run_can_be_put_off_by_its_slack_and_by_no_more(seed):
    def is_in_time(number, delay):
        runs = random_night(seed)
        runs[number].put_off(delay)
        model = plan(*runs)
        return not any(model.overruns(each, each.deadlines) for each in runs)

    model = plan(*random_night(seed))
    slacks = {number: slack for number, each in enumerate(model.runs) if (slack := model.slack(each))}
    assert slacks
    assert all(
        is_in_time(number, slack) and not is_in_time(number, slack + 1) for number, slack in slacks.items()
    )
