from itertools import pairwise

import pytest
from sqlalchemy import event

from chainflow.deadlines import history as module
from chainflow.deadlines.history import MAX_RUNS, read_history, sample_history
from chainflow.store.database import Store
from chainflow.workspace.files import Workspace
from tests.deadlines.histories import DAY, history_of, record
from tests.engine.bench import NOON


def history(project, read=read_history):
    chain = Workspace(project.folder).chain(project.root / "chains/c.yaml")
    with Store.open(project.folder.store) as store, store.read() as tx:
        statements = []
        event.listen(tx, "before_execute", lambda *_: statements.append(1))
        return read(tx, chain), len(statements)


def test_each_piece_of_work_counts_once_and_only_if_it_was_done_in_one_go(project):
    project.chain("""
        steps:
          kept: {shell: 'echo counters.volume=7 >> "$CHAINFLOW_OUTPUT"'}
          skipped: {run: "true", skip: true}
          resumed: {run: test -e mended}
          split: {shell: 'echo counters.read=5 >> "$CHAINFLOW_OUTPUT"', partition: {values: [x, y]}}
        rules: |
          TRUE -> START kept, skipped
          ALL(kept, skipped) SUCCEEDED -> START resumed
          resumed SUCCEEDED -> START split
          split SUCCEEDED -> END
          OTHERWISE -> END 1
    """)
    project.cli("run", "c", code=1)
    assert history(project)[0].instances == []
    project.write("mended", "")
    project.cli("restart", "1")
    (instance,) = history(project)[0].instances
    assert {name: sample.volume for name, sample in instance.steps.items()} == {"kept": 7, "split": 10}


def test_only_the_newest_runs_are_read(project):
    project.one_step({"run": "true"})
    record(project, *({"s": number} for number in range(1, MAX_RUNS + 6)))
    found, statements = history(project)
    assert [round(instance.steps["s"].seconds) for instance in found.instances] == list(
        range(6, MAX_RUNS + 6)
    )
    assert statements == 2


def test_a_sample_spreads_over_the_whole_span_whatever_else_has_run(project, monkeypatch):
    monkeypatch.setattr(module, "MAX_SAMPLED_RUNS", 40)
    project.one_step({"run": "true"})
    record(project, *({"s": 1000 + number} for number in range(140)), every=DAY, until=NOON - 10 * DAY)
    project.sql("UPDATE sqlite_sequence SET seq = 1000000 WHERE name = 'runs'")
    record(project, *({"s": 1140 + number} for number in range(10)), every=DAY)
    found, statements = history(project, sample_history)
    numbers = [round(instance.steps["s"].seconds) - 1000 for instance in found.instances]
    assert (len(numbers), numbers[0], numbers[-6:]) == (40, 0, list(range(144, 150)))
    assert max(later - earlier for earlier, later in pairwise(numbers)) <= 12
    assert len({number % 7 for number in numbers[:-6]}) == 7
    assert statements < 80


def test_a_sample_follows_a_restart_back_to_the_first_run(project, monkeypatch):
    monkeypatch.setattr(module, "MAX_SAMPLED_RUNS", 10)
    project.one_step({"run": "true"})
    record(project, *[{"s": 100}] * 40, every=DAY)
    project.sql("UPDATE runs SET state = 'FAILED' WHERE id % 2 = 1")
    project.sql("DELETE FROM run_steps WHERE run_id % 2 = 0")
    project.sql(
        "UPDATE runs SET restart_of = id - 1, (instance_id, generation) ="
        " (SELECT instance_id, generation FROM runs first WHERE first.id = runs.id - 1) WHERE id % 2 = 0"
    )
    instances = history(project, sample_history)[0].instances
    assert len(instances) > 2
    assert {instance.steps["s"].seconds for instance in instances} == {100}


@pytest.mark.parametrize(
    ("volumes", "kept"),
    [
        ([1, 500, 510], [500, 510]),
        ([500, 510, 520, 1], [500, 510, 520]),
        ([1, 2, 3, 4, 500, 510], [500, 510]),
        ([1, 100, 10_000], None),
        ([1, 500, 1, 1, 510, 1], None),
    ],
)
def test_trials_are_left_out_but_not_a_ladder_of_volumes_or_small_runs_that_recur(volumes, kept):
    found = history_of(*({"s": (volume, volume)} for volume in volumes))
    assert [instance.steps["s"].volume for instance in found.instances] == (kept or volumes)
