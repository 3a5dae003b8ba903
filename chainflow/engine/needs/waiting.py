"""Keep a run waiting until its needs are met and its turn has come.

A waiting run is QUEUED, has no driver, and has `waits_for` set, which hides it from every scheduler. Nothing polls it:
each change that bears on it calls `settle`, in the same transaction. The functions return the runs that they release.
"""

from collections.abc import Iterable
from datetime import date, datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.protocols.records import RunOptions, RunRecord, Turn
from chainflow.store.queries import dated_instances, instances, jobs, run_needs, runs
from chainflow.store.queries.dated_instances import InstanceLookup

_MOST_NAMED = 3


def turn_for(chain: Chain, asked: RunOptions) -> Turn | None:
    """Return among which runs a run of the chain takes turns. Without needs, `serial` and `overlap` see to that."""
    if chain.spec.serial:
        return "chain" if chain.spec.needs else None
    return "job" if asked.parallel or (chain.spec.needs and asked.turn == "job") else None


def settle(tx: Connection, run: RunRecord) -> list[RunRecord]:
    """Work out what a run that has not started waits for, if anything, and store that."""
    before = run.waits_for, run.wait_until, run.reason
    if missing := run_needs.missing(tx, run.id, _MOST_NAMED + 1):
        names = ", ".join(str(need.needed) for need in missing[:_MOST_NAMED])
        run.waits_for, run.wait_until = "needs", missing[0].expires_at
        run.reason = f"waits for {names}{' and more' if missing[_MOST_NAMED:] else ''}"
    elif run_ahead_of(tx, run):
        run.waits_for, run.wait_until, run.reason = "turn", None, "waits for its turn"
    elif run.waits_for:
        run.waits_for = run.wait_until = run.reason = None
    if (run.waits_for, run.wait_until, run.reason) == before:
        return []
    runs.save(tx, run)
    if run.waits_for is None:
        return [run]
    # It had been released, and may have held up another.
    return [] if before[0] else pass_turn(tx, run)


def run_ahead_of(tx: Connection, run: RunRecord) -> RunRecord | None:
    """Return the run whose turn comes before this one's, if there is one."""
    if run.options.turn == "chain":
        first = dated_instances.first_unfinished(tx, run.chain_name)
        if first and first.id != run.instance_id:
            return runs.latest(tx, instance_id=first.id)[0]
        # An old date that is redone comes first in the order, yet must not cut in on one that is under way.
        return runs.other_under_way(tx, run)
    if run.options.turn == "job" and run.job_name:
        others = [other for other in jobs.live_runs(tx, run.job_name) if other.id != run.id]
        return others[0] if len(others) >= (run.options.parallel or 1) else None
    return None


def pass_turn(tx: Connection, run: RunRecord) -> list[RunRecord]:
    """Release whichever run of the same chain or job is next, now that this one is out of the way."""
    released = []
    first = dated_instances.first_unfinished(tx, run.chain_name)
    if first and (waiting := runs.waiting_for_turn(tx, first.id)) and waiting.options.turn == "chain":
        released += settle(tx, waiting)
    return released + pass_turn_in_job(tx, run)


def pass_turn_in_job(tx: Connection, run: RunRecord) -> list[RunRecord]:
    waiting = runs.next_in_turn(tx, run.job_name) if run.job_name else None
    return settle(tx, waiting) if waiting else []


def follow_instances(tx: Connection, chain_name: str, day: date, now: datetime) -> list[RunRecord]:
    """Update the runs that need this chain and date, an instance of which has succeeded or is being redone."""
    needs = run_needs.of_unstarted_runs_on(tx, chain_name, day)
    lookup = InstanceLookup(tx, [need.needed for need in needs])
    changed = []
    for need in needs:
        met_by = lookup.meeting_run(need.needed)
        # A success that comes too late does not save a run from its timeout.
        is_too_late = need.is_missing and need.expires_at is not None and need.expires_at <= now
        if met_by != need.met_by and not is_too_late:
            need.met_by = met_by
            changed.append(need)
    run_needs.save(tx, changed)
    return settle_all(tx, {need.run_id for need in changed})


def settle_all(tx: Connection, run_ids: Iterable[int]) -> list[RunRecord]:
    """Settle these runs, the earliest first, since that is the one to get a turn that several want."""

    def order(run: RunRecord) -> tuple[date | None, datetime, int]:
        day = instances.get(tx, run.instance_id).business_date if run.options.turn else None
        return day or date.min, run.planned_at, run.id

    found = sorted((run for run_id in run_ids if (run := runs.get(tx, run_id))), key=order)
    released = []
    for run in found:
        # Read again if it takes turns, since settling another may have changed it.
        if current := runs.get(tx, run.id) if run.options.turn else run:
            released += settle(tx, current)
    return released
