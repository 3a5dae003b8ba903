"""Read a run with its steps, attempts, unmet rules and audit trail."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from sqlalchemy import Connection

from chainflow.api.approvals.report import ApprovalReport, approvals_of
from chainflow.api.context import Context
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.needs import NeedReport, describe_needs, explainer
from chainflow.api.runs.redaction import (
    explain_staleness,
    redacted_attempts,
    redacted_audit,
    redacted_identity,
    redacted_run,
    redacted_steps,
    steps_nesting_hidden,
)
from chainflow.api.runs.state import ShownState, live_drivers, shown_state
from chainflow.api.serialize import Hidden, Inline, Key, OmitIfEmpty, copy_as
from chainflow.api.text import elapsed, step_note
from chainflow.api.unmet_rules import UnmetCondition, UnmetRuleReport, describe_unmet
from chainflow.engine.state import blame
from chainflow.protocols.environment import utc_now
from chainflow.protocols.records import (
    AttemptRecord,
    DriverRecord,
    LogEntry,
    RuleError,
    RunRecord,
    StepRecord,
)
from chainflow.protocols.states import RunState, StepState, StepStatus
from chainflow.store.queries import (
    audit_log,
    definitions,
    drivers,
    instances,
    lateness,
    remote_attempts,
    run_needs,
    runs,
)
from chainflow.store.queries.live_runs import LiveDrivers

if TYPE_CHECKING:
    from chainflow.api.runs.outlook import Outlook
    from chainflow.definitions.chain import Chain
    from chainflow.engine.needs.explanation import Explanation


class RunSummary(NamedTuple):
    """Describes a run in a list. Its state is DEAD if it should be running, but its process is gone."""

    id: Annotated[int, Key("run")]
    instance_id: Annotated[int, Key("instance")]
    chain_name: Annotated[str, Key("chain")]
    job_name: Annotated[str | None, Key("job")]
    restart_of: int | None
    parent_id: Annotated[int | None, Key("parent")]
    parent_step: Hidden[str | None]
    state: ShownState
    error_code: int | None
    exit_status: str | None
    reason: str | None
    params: dict[str, str]
    planned: datetime
    created_at: Hidden[datetime]
    started_at: Annotated[datetime | None, Key("started")]
    ended_at: Annotated[datetime | None, Key("ended")]

    def took(self, now: datetime) -> str:
        """Write how long it took, or has taken so far. Nobody knows when a dead run died."""
        return "" if self.state == "DEAD" else elapsed(self.started_at, self.ended_at or now)


class ProgressSummary(NamedTuple):
    """Says how far a running step has come."""

    done: float
    total: float | None
    rate: float | None


class StepReport(NamedTuple):
    """Describes a step of a run, with its parts or its nested run."""

    name: Annotated[str, Key("step")]
    state: StepState
    error_code: int | None
    exit_status: str | None
    counters: dict[str, int]
    error: str | None
    note: str | None
    output: Any
    progress: ProgressSummary | None
    kept_from: int | None
    started_at: Annotated[datetime | None, Key("started")]
    ended_at: Annotated[datetime | None, Key("ended")]
    attempts: int
    logs: list[str]
    # It is recorded as RUNNING, but has died with the process of its run.
    dead: OmitIfEmpty[bool]
    parts: OmitIfEmpty[list["PartReport"]]
    nested: OmitIfEmpty["RunReport | None"]


class PartReport(NamedTuple):
    """Describes one part of a partitioned step."""

    step: Inline[StepReport]
    partition: Any


@dataclass(frozen=True)
class UnmetRunRule(UnmetRuleReport):
    """Quotes a rule that a real run has not fired."""

    parts: Annotated[list[UnmetCondition], Key("unmet")]


class AuditEntry(NamedTuple):
    """Says what an operator did to a run."""

    at: datetime
    user_name: Annotated[str | None, Key("user")]
    operation: str
    step_name: Annotated[str | None, Key("step")]
    info: str | None


@dataclass(frozen=True)
class RunReport:
    """Holds everything that is known about one run at one moment."""

    summary: Inline[RunSummary]
    identity: dict[str, str]
    instance_outcome: str | None
    business_date: date | None
    # Something that this run used has since been redone, and the instance has not.
    stale: bool
    stale_reason: str | None
    # The words of the command that mends that, after "chainflow".
    mend: Hidden[tuple[str, ...]]
    # This run is a redo, and something that used the instance before is stale.
    has_stale_users: Hidden[bool]
    late: bool
    profile: str | None
    vars: dict[str, str]
    needs: list[NeedReport]
    approvals: OmitIfEmpty[list[ApprovalReport]]
    # While its rules are evaluated, the steps that only people can pass.
    approval_steps: Hidden[tuple[str, ...]]
    run: Hidden[RunRecord]
    steps: Hidden[list[StepRecord]]
    attempts: Hidden[list[AttemptRecord]]
    operator_actions: Hidden[list[LogEntry]]
    driver: Hidden[DriverRecord | None]
    unmet: Hidden[list[UnmetRuleReport]]
    culprits: Hidden[list[StepRecord]]
    # The latest nested run of each `chain` step.
    nested: Hidden[dict[str, "RunReport"]]
    # The newest run of the instance, which may be this one.
    latest: Hidden[RunSummary]
    # The steps of a dead run that go on without it, on workers.
    steps_on_workers: Hidden[set[str]]
    at: Hidden[datetime]
    # Worked out only for somebody who looks at the run.
    outlook: Inline["Outlook | None"] = None
    explanation: Hidden["Explanation | None"] = None
    # The chains that it waits for, and could go without.
    waivable: Hidden[tuple[str, ...]] = ()

    @property
    def dead(self) -> bool:
        return self.summary.state == "DEAD"

    @property
    def latest_id(self) -> int:
        return self.latest.id

    def is_halted(self, step: StepRecord) -> bool:
        """Tell whether nothing carries an unfinished step forward, so that its clock must not go on."""
        return self.dead and not step.ended_at and step.name not in self.steps_on_workers

    def state_of(self, step: StepRecord, attempt: AttemptRecord | None = None) -> StepState | Literal["DEAD"]:
        """Return the state in which one of this run's steps, or an attempt at it, is shown."""
        state = (attempt or step).state
        return "DEAD" if state is StepState.RUNNING and self.is_halted(step) else state

    def took(self, step: StepRecord, attempt: AttemptRecord | None = None) -> str:
        """Write how long one of this run's steps, or an attempt at it, took or has taken so far."""
        timed = attempt or step
        if timed.state is StepState.NOT_STARTED:
            return ""
        return elapsed(timed.started_at, timed.ended_at or (None if self.is_halted(step) else self.at))

    def note_on(self, step: StepRecord, *, with_counters: bool = True) -> str:
        return step_note(step, None if self.is_halted(step) else self.at, with_counters=with_counters)

    @property
    def is_abandoned(self) -> bool:
        return self.instance_outcome == instances.ABANDONED

    @property
    def rule_errors(self) -> list[tuple[RunRecord, RuleError]]:
        """List this run and those nested in it that cannot evaluate a rule."""
        own = [(self.run, self.run.rule_error)] if self.run.rule_error else []
        return own + [pair for nested in self.nested.values() for pair in nested.rule_errors]

    @property
    def all_approvals(self) -> list[ApprovalReport]:
        """List the approvals that this run and those nested in it have asked for."""
        return self.approvals + [each for nested in self.nested.values() for each in nested.all_approvals]

    @property
    def wait_errors(self) -> list[tuple[str, str]]:
        """List the waits whose queries fail, nested ones included, each with its path and its error."""
        own = [(each.step_name, each.error) for each in self.attempts if each.error and not each.ended_at]
        inner = ((step, pair) for step, nested in self.nested.items() for pair in nested.wait_errors)
        return own + [(f"{step}.{path}", error) for step, (path, error) in inner]

    @property
    def step_reports(self) -> Annotated[list[StepReport], Key("steps")]:
        attempts: defaultdict[str, list[AttemptRecord]] = defaultdict(list)
        for attempt in self.attempts:
            attempts[attempt.step_name].append(attempt)
        by_parent: dict[str | None, list[StepRecord]] = {None: []}
        for step in self.steps:
            by_parent.setdefault(step.part_of, []).append(step)

        def describe(step: StepRecord) -> StepReport:
            return copy_as(
                StepReport,
                step,
                counters=all_counters(step),
                progress=step.progress and copy_as(ProgressSummary, step.progress),
                kept_from=step.kept_from if step.state is not StepState.NOT_STARTED else None,
                attempts=len(attempts[step.name]),
                logs=[attempt.log for attempt in attempts[step.name] if attempt.log],
                dead=self.state_of(step) == "DEAD",
                parts=[PartReport(describe(part), part.part_value) for part in by_parent.get(step.name, ())],
                nested=self.nested.get(step.name),
            )

        return [describe(step) for step in by_parent[None]]

    @property
    def unmet_rules(self) -> Annotated[list[UnmetRunRule], Key("unmet_rules")]:
        return [copy_as(UnmetRunRule, rule) for rule in self.unmet]

    @property
    def audit(self) -> Annotated[list[AuditEntry], Key("audit")]:
        return [copy_as(AuditEntry, entry) for entry in self.operator_actions]


def get_run(context: Context, reference: str | int) -> RunReport:
    """Read the report of a run, with its deadlines and its predicted finish."""
    with context.open_store() as store:
        with store.read() as tx:
            run = find_run(tx, context, reference)
        if run.waits_for:  # Its finish depends on the jobs of other chains.
            from chainflow.api.catalog import load_changed_files

            load_changed_files(store, context.folder)
        with store.read() as tx:
            return with_outlook(tx, context, read_report(tx, context, run.id, utc_now()))


def with_outlook(tx: Connection, context: Context, report: RunReport) -> RunReport:
    from chainflow.api.runs.outlook import outlook_of

    return replace(
        with_explanation(tx, context, report), outlook=outlook_of(tx, context, report.run, report.at)
    )


def with_explanation(tx: Connection, context: Context, report: RunReport) -> RunReport:
    """Add to the report of a run that waits for its needs or its turn why it does."""
    if not report.run.waits_for:
        return report
    explaining = explainer(tx, context, report.at)
    explanation, waivable = (
        explaining.of_run(report.run),
        explaining.waivable(run_needs.of_run(tx, report.run.id)),
    )
    summary = report.summary._replace(reason=explanation.reason_for(report.run))
    return replace(report, summary=summary, explanation=explanation, waivable=tuple(waivable))


def read_report(
    tx: Connection, context: Context, run_id: int, now: datetime, chain: "Chain | None" = None
) -> RunReport:
    """Read the report of a run, without its outlook. Passing the run's `chain` saves loading it."""
    run = runs.get(tx, run_id)
    assert run is not None
    permissions, digest = context.permissions, run.digest
    load_chain = cache(lambda: chain or definitions.pinned(tx, digest))
    run, nesting = redacted_run(tx, permissions, run), steps_nesting_hidden(permissions, load_chain)
    steps = redacted_steps(runs.steps_of(tx, run.id), nesting)
    driver = drivers.get_all(tx).get(run.driver_id or "")
    nested = {str(c.parent_step): c.id for c in runs.children(tx, run.id) if permissions.sees(c.chain_name)}
    is_deciding = run.state in (RunState.RUNNING, RunState.CHAIN_STALLED) and not run.pending_final_state
    is_blameless = (
        run.started_at
        and run.state in (RunState.FAILED, RunState.STOPPED)
        and all(step.state in (StepState.SUCCEEDED, StepState.NOT_STARTED) for step in steps)
    )
    instance = instances.get(tx, run.instance_id)
    is_stale = instance.is_stale and instance.success_run_id == run.id
    why_stale, mend = (
        explain_staleness(tx, permissions, instance.stale) if instance.stale and is_stale else (None, ())
    )
    summary = summarise_run(tx, context, run, alive := live_drivers(tx, now))
    remote = remote_attempts.of_run(tx, run.id) if summary.state == "DEAD" else []
    return RunReport(
        run=run,
        summary=summary,
        identity=redacted_identity(run, instance),
        instance_outcome=instance.outcome,
        business_date=instance.business_date,
        stale=is_stale,
        stale_reason=why_stale,
        late=lateness.is_late(tx, run.id, now),
        profile=run.options.profile,
        vars=dict(run.options.vars),
        mend=mend,
        has_stale_users=instance.success_run_id == run.id
        and any(use.user.is_stale and use.met_by < run.id for use in run_needs.uses_of(tx, instance)),
        needs=describe_needs(context, run_needs.of_run(tx, run.id)),
        approval_steps=load_chain().approvals if is_deciding else (),
        approvals=approvals_of(tx, run.id, now),
        steps=steps,
        attempts=redacted_attempts(runs.attempts_of(tx, run.id), steps, nesting),
        operator_actions=redacted_audit(permissions, run, audit_log.operator_actions(tx, run.id), nesting),
        driver=driver,
        unmet=_unmet_rules(load_chain(), run, steps) if is_deciding or is_blameless else [],
        culprits=blame.culprits(run, steps, load_chain),
        nested={step: read_report(tx, context, child, now) for step, child in nested.items()},
        latest=summarise_run(tx, context, runs.latest(tx, instance_id=run.instance_id)[0], alive),
        steps_on_workers={attempt.step_name for attempt in remote},
        at=now,
    )


def summarise_run(tx: Connection, context: Context, run: RunRecord, alive: LiveDrivers) -> RunSummary:
    run = redacted_run(tx, context.permissions, run)
    error_code = run.error_code if run.ended_at else None
    return copy_as(RunSummary, run, state=shown_state(run, alive), error_code=error_code)


def all_counters(step: StepRecord) -> dict[str, int]:
    """Return a step's counters, with a zero for each standard one that it has not reported."""
    return {"read": 0, "write": 0, "filter": 0, "skip": 0} | (step.counters or {})


def _unmet_rules(chain: "Chain", run: RunRecord, steps: list[StepRecord]) -> list[UnmetRuleReport]:
    """Describe the rules that have not fired. A run that has ended has some only if it ended for want of one."""
    from chainflow.rules.explain import recorded_facts, unmet_rules
    from chainflow.rules.snapshot import Snapshot

    by_name, facts = {step.name: step for step in steps}, recorded_facts(chain.rule_set, run.facts)
    if run.ended_at:
        snapshot = Snapshot(chain.rule_set, {name: by_name[name].status for name in chain.steps})
        for fact, truth in facts.items():
            snapshot.set_fact(fact, truth)
        if snapshot.true_ends or snapshot.startable:
            return []
    return describe_unmet(
        unmet_rules(chain.rule_set, lambda name: by_name[name].status, facts),
        lambda name: StepStatus(by_name[name].state, by_name[name].error_code, by_name[name].exit_status),
    )
