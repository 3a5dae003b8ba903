"""Open the run of the chain that a deadline's alert starts."""

from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.protocols.errors import Refused
from chainflow.protocols.records import RunOptions, RunRecord
from chainflow.store.queries import runs
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.workspace.files import Workspace


def open_fallback(
    tx: Connection, workspace: Workspace, name: str, watch: DeadlineRecord, now: datetime
) -> tuple[RunRecord, Chain]:
    """It gets the late firing's planned time, and its parameters of the same names. Raises Refused or BadInput."""
    file, job = workspace.find(name)
    chain, planned = workspace.chain(file), watch.local(watch.planned_at)
    late = runs.get(tx, watch.run_id) if watch.run_id else None
    covered = [*(late.options.fallback_for if late else ()), watch.chain_name]
    if chain.name in covered:
        raise Refused(f"fallbacks cannot go in a circle, but {' -> '.join([*covered, chain.name])}.")
    given = {param: text for param, text in watch.params.items() if param in chain.spec.params}
    request = RunRequest(
        chain=chain,
        given={**given, **(chain.spec.jobs[job].params_for(planned) if job else {})},
        planned=planned,
        user="deadline",
        job=job,
        reason=f"the fallback for {watch.chain_name}, planned for {planned.isoformat(' ')}",
        options=RunOptions(fallback_for=covered),
    )
    return open_run(tx, prepare(tx, request, now), now), chain
