from sqlalchemy import event

from chainflow.deadlines.history import MAX_RUNS, read_history
from chainflow.store.database import Store
from chainflow.workspace.files import Workspace
from tests.deadlines.histories import record


def history(project):
    chain = Workspace(project.folder).chain(project.root / "chains/c.yaml")
    with Store.open(project.folder.store) as store, store.read() as tx:
        statements = []
        event.listen(tx, "before_execute", lambda *_: statements.append(1))
        return read_history(tx, chain), len(statements)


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
