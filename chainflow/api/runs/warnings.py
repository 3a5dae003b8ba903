"""What a person should hear when their run starts, although it is no reason to refuse it."""

import shlex
from collections.abc import Iterator

from sqlalchemy import Connection

from chainflow.api.runs import rework
from chainflow.engine.launch.chunk_history import BoundChain
from chainflow.engine.launch.identity import describe, timestamps_of_now
from chainflow.engine.launch.open import PreparedRun
from chainflow.engine.launch.repeated_rows import again_caveat
from chainflow.engine.restart.plan import Disposition
from chainflow.engine.runtime.ownership import is_driven
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import instances, runs
from chainflow.workspace.folder import Folder


def cautions(tx: Connection, folder: Folder, prepared: PreparedRun, run: RunRecord) -> Iterator[str]:
    return (
        restart_warnings(folder, prepared) if prepared.previous else _new_instance_warnings(tx, prepared, run)
    )


def restart_warnings(folder: Folder, prepared: PreparedRun) -> Iterator[str]:
    chain, last = prepared.request.chain, prepared.last
    is_unchanged = last and last.digest == chain.digest and last.state is RunState.FAILED
    if is_unchanged and {entry.disposition for entry in prepared.plan.steps.values()} == {Disposition.KEPT}:
        yield "every earlier result is kept, so this may end as before. To redo a step, add --from STEP"
    for step, entry in prepared.plan.steps.items():
        wait, old = chain.steps[step].wait, prepared.plan.records.get(step)
        if wait and wait.event and old and old.output and prepared.plan.may_execute(step):
            resend = shlex.join(["chainflow", "event", wait.event, "--key", old.output.get("key", "")])
            yield f"{step} is {entry.disposition}, and its event is used up. To send another: {resend}"
    yield from rework.files_left_out(prepared, folder.root)


def _new_instance_warnings(tx: Connection, prepared: PreparedRun, run: RunRecord) -> Iterator[str]:
    chain = prepared.request.chain
    for name in timestamps_of_now(chain, prepared.params, run.planned):
        yield (
            f"'{name}' identifies the instance and is the time of now, so running this again starts a new instance"
            " and never restarts this one. Use a business date, or mark it 'identifying: false'."
        )
    if not prepared.instance and (
        earlier := instances.unfinished(tx, chain.name, run.instance_id, newest=True)
    ):
        (last,) = runs.latest(tx, instance_id=earlier.id)
        advice = f" To go on with it: chainflow restart {last.id}; to give it up: chainflow abandon {last.id}"
        # With nothing to tell the two apart, they are probably for the same rows.
        today = BoundChain(chain, prepared.params, run.planned, prepared.request.workspace)
        caveat = "" if earlier.identity else again_caveat(tx, today, earlier)
        yield (
            f"this is a new instance{caveat}, and {describe(chain.name, earlier.identity)} is unfinished:"
            f" run {last.id} is {last.state}." + ("" if is_driven(tx, last, run.created_at) else advice)
        )
