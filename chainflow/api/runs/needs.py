"""Describe what a run needs, refuse to wait for that in the foreground, and waive it."""

import shlex
from collections.abc import Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.lookup import find_run_to_act_on
from chainflow.api.runs.redaction import redacted_needs
from chainflow.api.serialize import Hidden, OmitIfEmpty
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import Refused
from chainflow.protocols.guards import check_guard, mark
from chainflow.protocols.records import RunRecord
from chainflow.protocols.wording import (
    Surface,
    current_surface,
    run_action,
)
from chainflow.store.queries import approvals, audit_log, run_needs, runs
from chainflow.store.queries.request_keys import Receipt
from chainflow.store.queries.run_needs import NeedRecord

if TYPE_CHECKING:
    from chainflow.engine.needs.explanation import Explainer


class NeedReport(NamedTuple):
    """Describes one instance that a run needs. `run` is the one that met the need."""

    chain: str
    date: date
    met: bool
    run: int | None
    params: OmitIfEmpty[dict[str, str]]
    waived: OmitIfEmpty[bool]
    expires_at: Hidden[datetime | None]


def describe_needs(context: Context, needs: Sequence[NeedRecord]) -> list[NeedReport]:
    return [
        NeedReport(
            chain=need.needed.chain,
            date=need.needed.date,
            met=need.met_by is not None,
            run=need.met_by or None,
            params=dict(need.needed.params),
            waived=need.waived,
            expires_at=need.expires_at,
        )
        for need in redacted_needs(context.permissions, needs)
    ]


def explainer(tx: Connection, context: Context, now: datetime) -> "Explainer":
    from chainflow.engine.needs.explanation import Explainer
    from chainflow.workspace.files import Workspace

    return Explainer(tx, Workspace(context.folder), now, context.permissions.sees)


def refuse_if_waiting(
    tx: Connection, context: Context, run: RunRecord, now: datetime, *, is_new: bool
) -> None:
    """Raise Refused if the run has to wait, with what it waits for and the commands that would help."""
    if not run.waits_for:
        return
    explaining = explainer(tx, context, now)
    explanation, waivable = explaining.of_run(run), explaining.waivable(run_needs.of_run(tx, run.id))
    name = f"this run of {run.chain_name}" if is_new else f"run {run.id}"
    lines = [f"{name} cannot start yet:", *(f"  {line}" for line in explanation.lines())]
    if current_surface() is not Surface.COMMAND_LINE:  # There, a new run always may wait.
        if waivable:
            lines.append(f"To go without a need: {run_action('waive', run.id)}")
        raise Refused("\n".join(lines))
    if remedies := explanation.remedies:
        lines += ["To meet that:", *(f"  {shlex.join(['chainflow', *words])}" for words in remedies)]
    if is_new:
        lines.append("To have it wait under the scheduler, add --detach")
    if waivable:
        waiver = shlex.join(["--waive", waivable[0], "--reason", "TEXT"])
        lines.append(
            f"To go without a need, add {waiver}"
            if is_new
            else f"To go without a need: chainflow alter {run.id} {waiver}"
        )
    raise Refused("\n".join(lines))


def bring_up_to_date(tx: Connection, context: Context, run: RunRecord, now: datetime) -> RunRecord:
    """Do for a run that has not started what a scheduler would: follow the edits, and end it if its time is up."""
    from chainflow.engine.needs import edits, requirements, timeouts

    if (
        run.started_at
        or run.ended_at
        or run.driver_id
        or run.parent_id
        or timeouts.fail_if_overdue(tx, run, now)
    ):
        return run
    resolver = requirements.stored_resolver(tx, context.workspace, now)
    edits.update_dates(tx, resolver, run.chain_name)
    edits.refresh(tx, resolver, [run], now)
    return runs.get(tx, run.id) or run


def waive_needs(
    context: Context, reference: str | int, texts: Sequence[str], reason: str | None, guard: str | None = None
) -> int:
    """Let a run that has not started go without some needs, each `CHAIN` or `CHAIN:DATE`. Return its id."""
    from chainflow.engine.needs import requirements, waiting, waivers
    from chainflow.engine.runtime.command_delivery import read_live_run

    with context.write() as tx:
        run, now = read_live_run(tx, find_run_to_act_on(tx, context, reference).id), utc_now()
        context.permissions.check_waivers(texts)
        if run.started_at or run.driver_id:
            raise Refused(f"run {run.id} has started, so it waits for no need.")
        needs = run_needs.of_run(tx, run.id)
        needed = [need.needed for need in needs]
        find_chain = requirements.stored_resolver(tx, context.workspace, now).planner.find_chain
        new = waivers.read_waivers(texts, reason, {each.chain: None for each in needed}, needed, find_chain)
        covered = (need_mark(need) for need in needs if waivers.is_waived(new, need.needed))
        check_guard(guard, covered, f"what run {run.id} waits for")
        run.options = run.options._replace(waivers=list(dict.fromkeys([*run.options.waivers, *new])))
        for need in needs:
            need.waived = waivers.is_waived(run.options.waivers, need.needed)
        runs.save_request(tx, run)
        run_needs.save(tx, needs)
        audit_log.write(tx, waivers.audit_entries(run, new, context.user, reason, now))
        approvals.add_starter(tx, run.instance_id, context.user)
        waiting.settle(tx, run)
        context.record_work(tx, Receipt(waived_message(texts), run.id, [run.id]))
    return run.id


def waived_message(texts: Sequence[str]) -> str:
    return f"Waived {', '.join(texts)}."


def need_mark(need: NeedRecord) -> str:
    """Mark a need, so that a waiver is refused once the need is met or waived."""
    return mark("need", need.run_id, str(need.needed), need.is_missing)
