import math
from collections import Counter

from chainflow.planning.slot_queue import MOST_RUNS_AHEAD, MOST_STEPS_AHEAD, SlotGroup, SlotQueue


class Line:
    """A run is named by its job's letter and a number."""

    def __init__(self, **latest):
        self.latest, self.taken, self.full, self.questions = latest, Counter(), set(), 0
        self.queue = SlotQueue(lambda run, step: self.latest.get(run, math.inf))

    def has_room(self, queue, pool):
        return pool not in self.full

    def has_room_in_run(self, run):
        self.questions += 1
        return run not in self.full

    def taken_by_job(self, job):
        return self.taken[job]

    def add(self, *runs, pool=None):
        for run in runs:
            self.queue.add(run, SlotGroup(run[0], None, pool), "step")

    def take(self, count=99):
        return [taken[0] for _ in range(count) if (taken := self.queue.take(self))]


def test_jobs_take_turns_and_so_do_their_runs_led_by_the_job_that_holds_fewest():
    line = Line()
    line.add("a1", "a1", "a2", "b1", "c1")
    line.taken["b"] = 1
    assert line.take() == ["a1", "c1", "a2", "a1", "b1"]


def test_the_most_urgent_goes_first_unless_it_has_no_room():
    line = Line(b1=5, c1=3, d1=1, e1=2)
    line.add("a1", "b1", "c1", "e1")
    line.add("d1", pool="db")
    line.full = {"db", "e1"}
    assert line.take() == ["c1", "b1", "a1"]
    line.full = set()
    assert line.take() == ["d1", "e1"]


def test_a_stream_of_urgent_runs_or_steps_starves_nothing():
    line = Line(**{f"u{number}": number for number in range(20)})
    line.add("a1", *line.latest)
    assert line.take().index("a1") == MOST_RUNS_AHEAD
    line.add("a1", *["u1"] * 90)
    assert line.take().index("a1") == MOST_STEPS_AHEAD


def test_a_new_plan_changes_the_order_and_a_discarded_run_is_gone():
    line = Line(a1=1, c1=0)
    line.add("a1", "b1", "c1")
    line.latest = {"b1": 1, "c1": 0}
    line.queue.rank_anew()
    line.queue.discard("c1")
    assert line.take() == ["b1", "a1"]


def test_a_pick_does_not_look_at_all_that_wait():
    line = Line(**{f"{chr(200 + number)}1": number for number in range(1000)})
    line.add(*line.latest)
    line.take(1)
    assert line.questions < 5
