"""Mark the instances whose inputs have been redone since they used them, and tell the subscribers.

An instance's mark stays until its next success, also while it is being redone. It counts only while the instance has
succeeded. A correction is the redo of an instance that was not itself stale, and is known by that run's id.
"""

from collections import deque
from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.needs.remedy import mending_command
from chainflow.needs.instances import InstanceRef, instance_ref
from chainflow.notify import events
from chainflow.notify.notice import Notice, command_line
from chainflow.protocols.errors import BadInput, counted, listing
from chainflow.protocols.records import InstanceRecord, RunRecord, Staleness
from chainflow.protocols.states import RunState
from chainflow.store.queries import audit_log, dated_instances, definitions, run_needs
from chainflow.store.queries.dated_instances import InstanceLookup


def record_success(
    tx: Connection, run: RunRecord, chain: Chain, instance: InstanceRecord, now: datetime
) -> bool:
    """Work out what is stale now that a run has succeeded. Return whether a notification was queued."""
    own = _from_needs(tx, run) if chain.spec.needs else None
    if own != instance.stale:
        dated_instances.set_stale(tx, {instance.id: own}, run.id)
    if chain.spec.needs:
        _supersede_others(tx, run, chain)
    affected = _mark_users(tx, run, instance) + ([(instance, own)] if own else [])
    groups: dict[tuple[str, int], list[tuple[InstanceRecord, Staleness]]] = {}
    for user, staleness in affected:
        if user.outcome == RunState.SUCCEEDED:
            groups.setdefault((user.chain_name, staleness.correction), []).append((user, staleness))
    return sum(_report(tx, group, run, now) for group in groups.values()) > 0


def _from_needs(tx: Connection, run: RunRecord) -> Staleness | None:
    """Return why a run is stale as it succeeds: what it used was stale already, or has been redone meanwhile."""
    used = [(need.needed, need.met_by) for need in run_needs.of_run(tx, run.id) if need.met_by is not None]
    lookup = InstanceLookup(tx, [needed for needed, _ in used])
    for needed, met_by in used:
        for other in lookup.matching(needed):
            if other.success_run_id is not None and other.success_run_id > met_by:
                return Staleness(other.success_run_id, other.id, str(needed), other.success_run_id)
            if other.success_run_id == met_by and other.stale:
                return other.stale._replace(through=str(needed))
    return None


def _supersede_others(tx: Connection, run: RunRecord, chain: Chain) -> None:
    """Keep an earlier instance of the same date and parameters from staying stale for ever."""
    ours = instance_ref(chain, run.params)
    for other in InstanceLookup(tx, [ours]).matching(ours):
        if other.success_run_id is not None and other.success_run_id < run.id:
            dated_instances.set_superseded(tx, other.id)


def _mark_users(
    tx: Connection, run: RunRecord, redone: InstanceRecord
) -> list[tuple[InstanceRecord, Staleness]]:
    """Mark all that used an earlier run of an instance, directly or not. Return those to tell of."""
    correction, origin = redone.stale[:2] if redone.stale else (run.id, redone.id)
    pending = deque(
        (use.user, Staleness(correction, origin, str(use.needed), run.id))
        for use in run_needs.uses_of(tx, redone)
        if use.met_by < run.id
    )
    # Their marks are renewed, since one may still say that this instance is stale.
    direct = {user.id: staleness for user, staleness in pending}
    reached: dict[int, tuple[InstanceRecord, Staleness]] = {}
    chains: set[str] = set()
    while pending:
        user, staleness = pending.popleft()
        # All below a stale instance is marked already. A new correction goes on only to find each chain to tell.
        if user.id in reached or (user.stale and (redone.stale or user.chain_name in chains)):
            continue
        reached[user.id] = user, staleness
        chains.add(user.chain_name)
        pending += (
            (use.user, staleness._replace(through=str(use.needed)))
            for use in run_needs.uses_of(tx, user)
            if use.met_by == user.success_run_id
        )
    new = {key: staleness for key, (user, staleness) in reached.items() if not user.stale}
    dated_instances.set_stale(tx, new | direct, run.id)
    return list(reached.values())


def _report(
    tx: Connection, group: list[tuple[InstanceRecord, Staleness]], run: RunRecord, now: datetime
) -> bool:
    """Log and send that instances of one chain are stale. Its subscribers hear once of each correction."""
    group = sorted(group, key=lambda pair: str(pair[0].business_date))
    first, staleness = group[0]
    assert first.business_date is not None
    name, dates = first.chain_name, list(dict.fromkeys(str(each.business_date) for each, _ in group))
    why = f"{InstanceRef(name, first.business_date)} is stale: {staleness}"
    audit_log.write(tx, [run.entry(now, "STALE", info=f"{counted(len(group), 'instance')} of {name}. {why}")])
    try:
        chain = definitions.latest(tx, name)
    except BadInput:  # A later chainflow may refuse what an earlier one took.
        return False
    if chain is None:
        return False
    sections = events.subscriptions(chain, chain.spec.jobs)
    shown = first.success_run_id or run.id
    is_automatic = chain.spec.on_stale == "rerun"
    body = (
        f"{why}.\n\nStale dates: {listing(dates, 10)}\n\nTo see the run: {command_line('show', shown)}\n"
        f"{'Unless the scheduler can redo it' if is_automatic else 'To mend it'}:"
        f" {command_line(*mending_command(tx, staleness))}"
    )
    notice = Notice(f"{name} is stale for {listing(dates, 3)}", body, "warning")
    values = {"chain": name, "job": "", "run": shown, "planned": run.planned, "error": why}
    messages = [message for section in sections for message in section.stale]
    key = ascii((name, staleness.correction))
    return events.publish(
        tx,
        messages,
        notice,
        values,
        about=chain.attribution,
        event="stale",
        key=key,
        now=now,
        run_id=first.success_run_id,
    )
