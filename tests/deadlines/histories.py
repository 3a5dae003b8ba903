"""Histories that were never run, in memory or in a store."""

from datetime import timedelta

from chainflow.deadlines.history import ChainHistory, PastInstance
from chainflow.deadlines.step_statistics import StepSample
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.engine.restart.initial_steps import fresh_steps
from chainflow.protocols.records import RunOptions
from chainflow.protocols.states import RunState, StepState
from chainflow.store.database import Store
from chainflow.store.queries import runs
from chainflow.workspace.files import Workspace
from tests.engine.bench import NOON

DAY, MONTH = timedelta(days=1), timedelta(days=365.25 / 12)


def sample(value):
    return StepSample(*value) if isinstance(value, tuple) else StepSample(value)


def history_of(*instances, every=MONTH):
    """Each maps steps to seconds, or to seconds and a volume. The last is at NOON."""
    return ChainHistory(
        [
            PastInstance(
                NOON - every * (len(instances) - number),
                {name: sample(value) for name, value in instance.items()},
            )
            for number, instance in enumerate(instances, 1)
        ]
    )


def record(project, *instances, name="c", until=NOON, every=MONTH):
    """The same, as successful runs in the project's store."""
    workspace = Workspace(project.folder)
    chain = workspace.chain(workspace.find(name)[0])
    with Store.open(project.folder.store) as store, store.write() as tx:
        for number, instance in enumerate(instances, 1):
            at = (until - every * (len(instances) - number)).astimezone(workspace.zone())
            launch = RunRequest(
                chain=chain, given={}, planned=at, user="oncall", options=RunOptions(unwatched=True)
            )
            run = open_run(tx, prepare(tx, launch, at), at)
            steps = [step for step in fresh_steps(chain) if step.name in instance]
            for step in steps:
                seconds, volume, _ = sample(instance[step.name])
                step.run_id, step.state, step.error_code, step.attempts = run.id, StepState.SUCCEEDED, 0, 1
                step.started_at, step.ended_at = at, at + timedelta(seconds=seconds)
                step.exit_status, step.counters = "COMPLETED", volume and {"read": volume}
            run.state, run.started_at, run.ended_at = RunState.SUCCEEDED, at, max(s.ended_at for s in steps)
            runs.save_steps(tx, steps)
            runs.save(tx, run)
