"""Have the runs that wait follow edits: of their own needs, and of the schedules and calendars behind those."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.needs import requirements, waiting
from chainflow.needs.instances import instance_ref
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import audit_log, definitions, run_needs, runs
from chainflow.store.queries.run_needs import NeedRecord

if TYPE_CHECKING:
    from chainflow.needs.resolver import NeedResolver


def refresh(tx: Connection, resolver: "NeedResolver", unstarted: Sequence[RunRecord], now: datetime) -> None:
    """Resolve anew the needs of these runs, which have no driver and have not started."""
    stored = run_needs.of_unstarted_runs(tx) if unstarted else {}
    definition_for, changed = cache(partial(_definition_for, tx, resolver.planner.find_chain)), []
    for run in unstarted:
        old = stored.get(run.id, [])
        if run.wait_until and run.wait_until <= now:
            continue
        if (found := definition_for(run.chain_name, run.digest, bool(old or run.waits_for))) is None:
            continue
        chain, is_edited = found
        if is_edited:
            definitions.pin(tx, chain)
            run.digest, run.options = (
                chain.digest,
                run.options._replace(turn=waiting.turn_for(chain, run.options)),
            )
            runs.save_request(tx, run)
        new = []
        if chain.spec.needs:
            instance = instance_ref(chain, run.params)
            queued_at = None if run.options.untimed else run.created_at
            new = requirements.resolve(tx, resolver, chain, instance, queued_at, run.options.waivers)
        if _wanted(new) != _wanted(old):
            run_needs.put(tx, run, requirements.look_up(tx, new))
            names = listing([str(need.needed) for need in new]) or "nothing"
            audit_log.write(tx, [run.entry(now, "NEEDS_CHANGED", info=f"it now needs {names}")])
        elif not is_edited:
            continue
        changed.append(run.id)
    waiting.settle_all(tx, changed)


def update_dates(tx: Connection, resolver: "NeedResolver", chain_name: str) -> None:
    """Date the stored instances by today's files, for one chain and those that it needs."""
    with suppress(BadInput):
        requirements.update_dates(tx, resolver, resolver.planner.find_chain(chain_name))


def _definition_for(
    tx: Connection, find_chain: Callable[[str], Chain], name: str, digest: str, has_needs: bool
) -> tuple[Chain, bool] | None:
    """Return the definition that a run is to wait by, and whether that is new to it. None if there is nothing to do.

    It takes today's needs only together with today's steps, since those of yesterday may read what is no longer needed.
    """
    try:
        today = find_chain(name)
    except BadInput:
        today = None
    if not (has_needs or (today and today.spec.needs)):
        return None
    if today and today.digest == digest:
        return today, False
    try:
        pinned = definitions.pinned(tx, digest)
    except BadInput:  # Its driver will say so.
        return None
    if today and _work(today) == _work(pinned) and _waiting_rules(today) != _waiting_rules(pinned):
        return today, True
    return pinned, False


def _work(chain: Chain) -> object:
    children = {step: child.digest for step, child in chain.children.items()}
    return (
        chain.file,
        [chain.document.data.get(key) for key in ("params", "steps", "rules")],
        chain.programs,
        chain.inherited.vars,
        {name: text for name, (_, text) in chain.inherited.sql_files.items()},
        children,
    )


def _waiting_rules(chain: Chain) -> object:
    return chain.spec.needs, chain.spec.serial, chain.date_param


def _wanted(needs: Sequence[NeedRecord]) -> object:
    return [(need.needed, need.waived, need.expires_at, need.problem) for need in needs]
