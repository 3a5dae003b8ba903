from datetime import UTC, datetime

import pytest

from benchmarks.plan import play_clocked_night


def test_the_scheduler_plays_a_night_as_it_was_planned(project):
    plan, runs, _ = play_clocked_night(project.folder, seed=2, size=24)
    real = {
        name: [datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() for text in times]
        for name, *times in runs
    }
    assert len(real) == len(plan) == 24
    for run in plan:
        planned = [datetime.fromisoformat(run[key]).timestamp() for key in ("start", "finish")]
        assert real[run["chain"]] == pytest.approx(planned, abs=0.001, rel=0)
