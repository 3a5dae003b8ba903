"""Describe a correction: what it is to do with each instance, and what has come of that."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Annotated

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.needs import explainer
from chainflow.api.runs.redaction import explain_staleness
from chainflow.api.serialize import Hidden, Key
from chainflow.engine.corrections.correction import PlannedInstance
from chainflow.engine.corrections.plan import Action
from chainflow.engine.needs.remedy import instance_command
from chainflow.engine.runtime.causes import read_causes
from chainflow.needs.instances import InstanceRef
from chainflow.protocols.errors import counted
from chainflow.protocols.states import RunState
from chainflow.store.queries import definitions, instances, runs
from chainflow.store.queries.request_keys import Receipt

SKIP, REFUSED, LEFT_STALE = Action.SKIP.value, Action.REFUSED.value, "left stale"
# The words of a command, after "chainflow".
Command = tuple[str, ...]


@dataclass(kw_only=True)
class InstanceReport:
    """Says what a correction does with one instance."""

    chain: str
    date: datetime.date
    # The identifying parameters besides the date.
    params: dict[str, str]
    plan: str
    # The state of its run, or why it has none. None in a plan.
    outcome: str | None = None
    run_id: Annotated[int | None, Key("run")]
    # It is stale afterwards or, in a plan, would be.
    stale: bool
    reason: str | None
    # Of rows that its run inserts a second time.
    warnings: list[str]
    # What a person can do about it, each with what that is for.
    remedies: Hidden[list[tuple[str, Command]]]

    @property
    def name(self) -> str:
        return str(InstanceRef(self.chain, self.date, tuple(self.params.items())))

    @property
    def has_run(self) -> bool:
        """Tell whether the correction has a run for it. Otherwise `run_id` is that of its latest earlier run."""
        return Action(self.plan).has_run

    @property
    def opens_run(self) -> bool:
        return Action(self.plan).opens_run

    @property
    def is_done(self) -> bool:
        """Tell whether the correction has nothing more to do for it."""
        return self.outcome in (RunState.SUCCEEDED, SKIP, LEFT_STALE)


@dataclass
class Correction:
    """Holds the instances of a correction, each after those that it needs."""

    instances: list[InstanceReport]
    # For each request: its instance, unless the correction has nothing to do with that.
    named: list[InstanceReport | None]
    # It goes on with whatever is left undone, and repeats nothing.
    finish_command: Command = ()
    warnings: list[str] = field(default_factory=list)
    # Of a plan. With it, the correction is refused if the runs that it would open have changed by then.
    guard: str = ""

    @property
    def with_runs(self) -> list[InstanceReport]:
        return [each for each in self.instances if each.run_id and each.has_run]

    @property
    def run_ids(self) -> list[int]:
        return [each.run_id or 0 for each in self.with_runs]

    @property
    def root(self) -> InstanceReport:
        """Return the instance that `run` or `restart` has named."""
        return next(filter(None, self.named))


def queued_receipt(run_ids: Sequence[int], root_id: int | None = None) -> Receipt:
    return Receipt(f"Queued {counted(len(run_ids), 'run')}.", root_id, run_ids)


def describe_instance(tx: Connection, planned: PlannedInstance) -> InstanceReport:
    candidate, (action, reason, stale_need) = planned.candidate, planned.decision
    run = planned.run or (None if action.opens_run else planned.stored.last)
    notes = [
        reason,
        stale_need and f"it will be stale again, since {stale_need} is",
        action.opens_run
        and planned.stored.waivers
        and f"as before, it goes without {planned.stored.waivers[0]}",
    ]
    return InstanceReport(
        chain=candidate.ref.chain,
        date=candidate.ref.date,
        params=dict(candidate.ref.params),
        plan=action.value,
        run_id=run.id if run else None,
        stale=bool(stale_need) if action.has_run else action is Action.LEAVE_STALE or candidate.is_stale,
        reason="; ".join(note for note in notes if note) or None,
        warnings=planned.prepared.warnings if planned.prepared and action.opens_run else [],
        remedies=list(_once_remedies(tx, planned)),
    )


def grouped_warnings(reports: Iterable[InstanceReport]) -> Iterator[str]:
    """Yield the warnings of each chain's first instance that has any, since the others' say much the same."""
    by_chain: dict[str, list[InstanceReport]] = {}
    for report in filter(lambda each: each.warnings, reports):
        by_chain.setdefault(report.chain, []).append(report)
    for first, *others in by_chain.values():
        more = f" and {counted(len(others), 'more instance')}" if others else ""
        yield from (f"{first.name}{more}: {warning}" for warning in first.warnings)


def read_outcomes(
    tx: Connection, context: Context, reports: Sequence[InstanceReport], now: datetime.datetime
) -> None:
    """Set the outcome of each instance, as it stands now."""
    explain, pinned = explainer(tx, context, now), cache(partial(definitions.pinned, tx))
    own = {str(report.run_id) for report in reports}
    for report in reports:
        if not report.has_run or (run := runs.get(tx, report.run_id or 0)) is None:
            report.outcome = LEFT_STALE if report.plan == Action.LEAVE_STALE else report.plan
            continue
        instance = instances.get(tx, run.instance_id)
        report.outcome = run.state.value
        if run.state is RunState.SUCCEEDED:
            report.stale, report.reason = instance.is_stale, None
            if instance.stale and instance.is_stale:
                why, mend = explain_staleness(tx, context.permissions, instance.stale)
                report.reason, report.remedies = f"it is stale: {why}", [(f"Mend {report.name}", mend)]
        elif run.waits_for:
            explanation = explain.of_run(run)
            report.reason = explanation.reason_for(run)
            # The correction's own runs are seen to by the command that finishes it.
            report.remedies = [
                (f"To let {report.name} start", words)
                for words in explanation.remedies
                if words[-1] not in own
            ]
        elif run.state is RunState.FAILED and (causes := read_causes(tx, run, pinned)):
            path, step = causes[0]
            report.reason = f"{path} failed: {step.error}"
        else:
            report.reason = run.reason


def _once_remedies(tx: Connection, planned: PlannedInstance) -> Iterator[tuple[str, Command]]:
    """Yield the ways past the `once` steps that keep an instance from being run."""
    prepared = planned.prepared
    if not (prepared and prepared.repeats and prepared.instance) or planned.decision.action.has_run:
        return
    command = (*instance_command(tx, prepared.instance.id), *(["--again"] if prepared.request.again else []))
    name, steps = planned.candidate.ref, [repeat.step for repeat in prepared.repeats]
    assume = (word for step in steps for word in ("--assume", f"{step}=SUCCEEDED"))
    redo = (word for step in steps for word in ("--redo", step))
    yield f"If {steps[0]} is not to be repeated for {name}", (*command, *assume, "--downstream")
    yield "If it is", (*command, *redo, "--downstream")
