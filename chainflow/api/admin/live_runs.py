"""Describe the runs that have not ended, for the status of a workspace."""

import shlex
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.needs import explainer
from chainflow.api.runs.outlook import DeadlineSummary, Outlook, Outlooks
from chainflow.api.runs.redaction import redacted_run
from chainflow.api.runs.report import RunSummary, summarise_run
from chainflow.api.serialize import Hidden, Inline, Key
from chainflow.protocols.errors import listing
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import live_runs
from chainflow.store.queries.live_runs import LiveDrivers, RunCount
from chainflow.store.queries.live_runs import Trouble as Trouble

# The other runs that wait for their needs name those, but not the root cause.
_MOST_EXPLAINED = 100


class LiveRunSummary(NamedTuple):
    """Says how far a run that has not ended has come, and what holds it up."""

    run: Inline[RunSummary]
    steps_done: int
    steps_total: int
    active_steps: list[str]
    blocked_reason: Annotated[str | None, Key("why")]
    next_command: str | None
    outlook: Inline[Outlook]
    # The words of `next_command`, after "chainflow".
    remedy: Hidden[tuple[str, ...]]
    trouble: Hidden[Trouble | None]
    record: Hidden[RunRecord]


class LiveRuns(NamedTuple):
    """Lists some or all of the live runs. The counts and the deadlines always cover them all."""

    listed: list[LiveRunSummary]
    counts: list[RunCount]
    deadlines: list[DeadlineSummary]


def read_live_runs(
    tx: Connection,
    context: Context,
    drivers: LiveDrivers,
    most: int | None,
    now: datetime,
    chains: Collection[str] | None = None,
) -> LiveRuns:
    """Read the live runs, listing `most` of them or, with None, all. `chains` limits what is listed."""
    picked = live_runs.pick(tx, drivers, most, chains)
    records = [run for run, _ in picked]
    ids = None if most is None and chains is None else [run.id for run in records]
    progress, outlooks = live_runs.progress(tx, records, ids), Outlooks(tx, context, now)
    holdups = _Holdups(live_runs.paused(tx), live_runs.steps_without_a_slot(tx, ids))
    explained = _explain_waits(tx, context, [run for run in records if run.waits_for][:_MOST_EXPLAINED], now)
    listed, profile = [], ["--profile", name] if (name := context.folder.profile) else []
    for run, trouble in picked:
        shown = redacted_run(tx, context.permissions, run)
        reason, remedy = explained.get(run.id) or holdups.explain(tx, shown, trouble)
        summary = LiveRunSummary(
            summarise_run(tx, context, run, drivers),
            *progress[run.id],
            blocked_reason=reason,
            next_command=shlex.join(["chainflow", *remedy, *profile]) if remedy else None,
            # Only JSON, which lists them all, shows the prediction of a run that has no deadline.
            outlook=outlooks.of(run, predict=most is None),
            remedy=remedy,
            trouble=trouble,
            record=shown,
        )
        listed.append(summary)
    return LiveRuns(listed, live_runs.count(tx, drivers), outlooks.open_deadlines())


def _explain_waits(
    tx: Connection, context: Context, waiting: list[RunRecord], now: datetime
) -> dict[int, tuple[str, tuple[str, ...]]]:
    """Return why each run waits, and the words of a command that helps if waiting will not."""
    if not waiting:
        return {}
    explain, found = explainer(tx, context, now).of_run, {}
    for run in waiting:
        explanation = explain(run)
        roots = (obstacle.root for obstacle in explanation.obstacles)
        found[run.id] = (
            explanation.reason_for(run),
            next((root.remedy for root in roots if not root.is_expected), ()),
        )
    return found


class _Holdups(NamedTuple):
    """Holds what it takes to say why runs make no progress."""

    paused: Collection[int]
    steps_without_a_slot: Mapping[int, list[str]]

    def explain(
        self, tx: Connection, run: RunRecord, trouble: Trouble | None
    ) -> tuple[str | None, tuple[str, ...]]:
        """Return why the run makes no progress, and the words of the command that most likely helps."""
        match trouble:
            case Trouble.RULE_ERROR if run.rule_error:
                return run.rule_error.message, ("show", str(run.id))
            case Trouble.WAIT_ERROR:
                return live_runs.wait_error(tx, run.id), ("show", str(run.id))
            case Trouble.DEAD:
                return "; ".join(filter(None, ["its process died", run.reason])), ("resume", str(run.id))
            case Trouble.STALLED:
                return run.reason, ("resume" if run.id in self.paused else "show", str(run.id))
            case Trouble.NO_SCHEDULER:
                return "; ".join(filter(None, [run.reason, "it waits for a scheduler"])), ("scheduler",)
        if run.parent_id:
            return (run.reason if run.state is not RunState.RUNNING else None), ()
        if run.state is RunState.QUEUED:
            return run.reason or "a scheduler is about to take it up", ()
        # It looks busy, although other runs have taken every place that its steps could use.
        if ready := self.steps_without_a_slot.get(run.id):
            return (
                f"no step is at work, for lack of a free worker or of room in a pool: {listing(ready, 3)}",
                (),
            )
        return None, ()
