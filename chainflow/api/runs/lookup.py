"""Find the run that a person means."""

from collections.abc import Iterator

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.permissions import Permissions
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.records import RunRecord
from chainflow.protocols.wording import by_surface
from chainflow.store.queries import catalog, jobs, runs


def find_run_id(context: Context, reference: str | int) -> int:
    with context.read() as tx:
        return find_run(tx, context, reference).id


def find_run(tx: Connection, context: Context, reference: str | int) -> RunRecord:
    """Find a run by its number, the latest of a chain or a job by that name, or the latest of all by `last`."""
    text = str(reference).lstrip("#")
    if context.permissions.is_limited:
        return _find_within_limits(tx, context.permissions, text)
    if text.isdecimal() and len(text) < 19 and (run := runs.get(tx, int(text))):
        return run
    newest = runs.latest(tx, parent_id=None)
    named = runs.latest(tx, chain_name=text) or runs.latest(tx, job_name=text, parent_id=None)
    if found := named or (newest if text == "last" else []):
        return found[0]
    chains, job_names = catalog.chain_files(tx), jobs.names(tx)
    if text in chains or text in job_names:
        how = _how_to_start("chain" if text in chains else "job", text)
        raise BadInput(f"{text} has not run yet. Start it {how}")
    if not newest:
        raise BadInput(f"nothing has run here yet. Start {_how_to_start('chain', 'CHAIN')}")
    if text.isdecimal():
        is_past = len(text) < 19 and 0 < int(text) < newest[0].id
        purged = " It may have been purged." if is_past else ""
        raise BadInput(f"there is no run {text}.{purged} The latest is {newest[0].id}.")
    raise BadInput(
        f"'{text}' is not the number of a run, nor a chain that has run. {suggest(text, chains, 'chains')}"
    )


def _how_to_start(kind: str, name: str) -> str:
    return by_surface(
        command_line=f"with: chainflow run {name}",
        page=f"from the list of {kind}s, under “{kind.capitalize()}s” above.",
        http_api=f"with: POST /{kind}s/{name}/run",
    )


def find_run_to_act_on(tx: Connection, context: Context, reference: str | int) -> RunRecord:
    """Find a run, and raise Forbidden unless the asker may act on it."""
    run = find_run(tx, context, reference)
    context.permissions.check_run(tx, run)
    return run


def _find_within_limits(tx: Connection, permissions: Permissions, text: str) -> RunRecord:
    """Find a run of the asker's chains, with no hint of what other runs there are."""

    def candidates() -> Iterator[RunRecord | None]:
        yield runs.get(tx, int(text)) if text.isdecimal() and len(text) < 19 else None
        yield from runs.latest(tx, chain_name=text)
        if permissions.sees_job(text):
            yield from runs.latest(tx, job_name=text, parent_id=None)
        if text == "last":
            yield runs.last_outermost(tx, permissions.chains)

    if found := next((run for run in candidates() if run and permissions.sees(run.chain_name)), None):
        return found
    raise BadInput(f"there is no run '{text[:200]}' among the chains that your role is limited to.")
