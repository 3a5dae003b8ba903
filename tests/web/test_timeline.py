from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState
from chainflow.web.timeline import MOST_PARTS, timeline

START = datetime(2026, 1, 31, tzinfo=UTC)


def step(name, begun, ended, sequence=None, started_after=None, **fields):
    times = {
        "started_at": START + timedelta(seconds=begun),
        "ended_at": ended and START + timedelta(seconds=ended),
    }
    fields = {"state": StepState.SUCCEEDED if ended else StepState.RUNNING} | fields
    return StepRecord(
        name=name, position=0, sequence=sequence, started_after=started_after, **times, **fields
    )


def timeline_of(*steps, now=3600, is_dead=False):
    at = START + timedelta(seconds=now)
    report = SimpleNamespace(
        run=SimpleNamespace(id=1), steps=steps, attempts=[], nested={}, outlook=None, at=at
    )
    report.is_halted = lambda _: is_dead
    return timeline(report)


def test_the_critical_path_follows_what_started_what_and_the_axis_ends_with_the_work():
    found = timeline_of(
        step("quick", 0, 1, 1, 0),
        step("slow", 0, 5, 2, 0),
        step("aside", 1, 6, 3, 1),
        step("join", 5, 10, 4, 2),
    )
    assert [row.path for row in found.rows if row.is_critical] == ["slow", "join"]
    assert found.length == timedelta(seconds=10)
    assert found.rows[2].bars == [(10, 50, StepState.SUCCEEDED)]


def test_a_running_step_reaches_to_now_and_a_kept_one_takes_no_room():
    found = timeline_of(step("kept", -900, -800, 1, 0, kept_from=1), step("busy", 0, None, None, 1), now=20)
    assert [(row.is_critical, row.bars) for row in found.rows] == [
        (False, []),
        (True, [(0, 100, StepState.RUNNING)]),
    ]


def test_of_many_parts_the_failed_one_is_never_left_out():
    parts = [step(f"s[{n}]", 0, 1, part_of="s") for n in range(50)]
    found = timeline_of(step("s", 0, 1), *parts, step("s[bad]", 0, 1, part_of="s", state=StepState.FAILED))
    assert (found.rows[-1].path, len(found.rows), found.hidden) == ("s[bad]", 1 + MOST_PARTS, 51 - MOST_PARTS)


def test_the_axis_of_a_dead_run_stands_still():
    steps = step("done", 0, 10, 1, 0), step("cut off", 10, None, None, 1)
    assert timeline_of(*steps, is_dead=True).length == timedelta(seconds=10)
