"""Find the run that a person means."""

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.records import RunRecord
from chainflow.protocols.wording import by_surface
from chainflow.store.queries import catalog, jobs, runs


def find_run_id(context: Context, reference: str | int) -> int:
    with context.read() as tx:
        return find_run(tx, reference).id


def find_run(tx: Connection, reference: str | int) -> RunRecord:
    """Find a run by its number, the latest of a chain or a job by that name, or the latest of all by `last`."""
    text = str(reference).lstrip("#")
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
