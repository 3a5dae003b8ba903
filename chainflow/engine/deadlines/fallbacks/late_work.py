"""Find the work that a deadline is about, say whether a fallback may replace it, and close it for good.

The store has one writer at a time, and records each attempt before it begins. So a transaction that finds no live run
and no attempt of a `once` step, and then closes the instances and opens the fallback, leaves no way for both to act.
"""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime

from sqlalchemy import Connection

from chainflow.deadlines.records import met_at
from chainflow.definitions.params import bind, read_stored
from chainflow.engine.deadlines.registration import is_of_a_firing
from chainflow.engine.launch import checks, once
from chainflow.engine.launch.identity import identify
from chainflow.engine.needs.waiting import pass_turn
from chainflow.notify.notice import command_line
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import InstanceRecord, LogEntry, RestartOverrides, RunRecord
from chainflow.protocols.states import RunState, StepState, StepStatus
from chainflow.rules.decide import decide
from chainflow.rules.explain import recorded_facts
from chainflow.rules.snapshot import Snapshot
from chainflow.store.queries import audit_log, dated_instances, definitions, firings, instances, jobs, runs
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.queries.fallbacks import FiringInstance
from chainflow.workspace.files import Workspace

USER = "deadline"


def instance_of_firing(
    tx: Connection, workspace: Workspace, deadline: DeadlineRecord
) -> FiringInstance | None:
    """Work out which instance the deadline's firing is for. One that cannot start as it is has none."""
    if not (deadline.job_name and is_of_a_firing(deadline)):
        return None
    chain = definitions.latest(tx, deadline.chain_name)
    with suppress(BadInput):
        chain = workspace.chain(workspace.find(deadline.job_name)[0])
    if chain is None or chain.name != deadline.chain_name or deadline.job_name not in chain.spec.jobs:
        return None
    planned = deadline.local(deadline.planned_at)
    given = {name: text for name, text in deadline.params.items() if name in chain.spec.params}
    try:
        identity = identify(chain, bind(chain.spec.params, given, planned), (deadline.job_name, planned))
    except BadInput:
        return None
    day = dated_instances.date_in(identity.values, chain.date_param)
    return FiringInstance(
        key=identity.key, identity=dict(identity.values), business_date=day.isoformat() if day else None
    )


class LateWork:
    """This is what the store says now of a deadline's instances: its firing's, and that of the run that it follows.

    They differ only where somebody has run by hand a job whose planned time is part of its identity.
    """

    def __init__(self, tx: Connection, deadline: DeadlineRecord, firing: FiringInstance | None) -> None:
        self._tx, self._deadline, self._firing = tx, deadline, firing
        self._run = runs.get(tx, deadline.run_id) if deadline.run_id else None
        found = [
            firing and instances.find(tx, deadline.chain_name, firing["key"]),
            self._run and instances.get(tx, self._run.instance_id),
        ]
        self._instances = list({instance.id: instance for instance in found if instance}.values())
        self._last_runs = [run for each in self._instances for run in runs.latest(tx, instance_id=each.id)]

    @property
    def live_runs(self) -> list[RunRecord]:
        return [run for run in self._last_runs if not run.ended_at]

    def obstacle(self) -> str | None:
        """Say why no fallback may take this work's place, if so."""
        steps = {step.name: step for step in runs.steps_of(self._tx, self._run.id)} if self._run else {}
        has_succeeded = any(instance.outcome == RunState.SUCCEEDED for instance in self._instances)
        if has_succeeded or met_at(self._deadline, self._run, steps):
            return f"{self._deadline.step_name or self._deadline.chain_name} has succeeded after all."
        for instance in self._instances:
            if other := next(filter(None, self._takeovers_around(instance)), None):
                return f"{other} has taken over already."
            if repeat := next(self._once_steps_begun(instance), None):
                return f"{repeat}."
        for run in self._last_runs:
            if run.state is RunState.STOPPED and _has_done_its_work(self._tx, run):
                return f"the steps of run {run.id} have finished their work, although they were told to stop."
        return None

    def ways_on(self) -> Iterator[str]:
        """Yield what a person can do about the work, now that no fallback will do it."""
        for run in self._last_runs:
            yield f"To see the late run: {command_line('show', run.id)}"

    def close(self, successor: str, now: datetime) -> None:
        """Abandon the instances, and skip a firing that still waits. Only a person can then have the work done."""
        tx, firing, info = self._tx, self._firing, f"{successor} has taken over"
        if firing and all(instance.key != firing["key"] for instance in self._instances):
            instance = InstanceRecord(
                chain_name=self._deadline.chain_name,
                key=firing["key"],
                identity=firing["identity"],
                generation=uuid.uuid4().hex,
                business_date=date.fromisoformat(day) if (day := firing["business_date"]) else None,
            )
            instances.add(tx, instance)
            self._instances.append(instance)
        for instance in self._instances:
            instances.take_over(tx, instance.id, successor)
        for run in self._last_runs:
            pass_turn(tx, run)
        audit_log.write(tx, [run.entry(now, "ABANDON", user_name=USER, info=info) for run in self._last_runs])
        if self._deadline.job_name and is_of_a_firing(self._deadline):
            self._skip_firing(self._deadline.job_name, info, now)

    def _skip_firing(self, job: str, why: str, now: datetime) -> None:
        """Skip it outright, since an edit of its chain could make it another instance before it starts."""
        deadline = self._deadline
        for firing in firings.waiting(self._tx, job):
            # With `trigger: needs`, the firings for two dates can have one planned time.
            is_for_the_date = (firing.details or {}).get("date") in (None, *deadline.params.values())
            if firing.planned_at == deadline.planned_at and is_for_the_date:
                firings.save(self._tx, replace(firing, due_at=None))
                entry = LogEntry(
                    at=now,
                    operation="NOT_RESTARTED" if firing.run_id else "SKIPPED",
                    job_name=job,
                    chain_name=deadline.chain_name,
                    run_id=firing.run_id,
                    planned_at=firing.planned_at,
                    info=why,
                )
                audit_log.write(self._tx, [entry])
                jobs.mark_due(self._tx, job)

    def _takeovers_around(self, instance: InstanceRecord) -> Iterator[str | None]:
        """Yield what has taken over the instance, those that it is nested in, and those that are nested in it."""
        outer = instance
        while outer.parent_id:
            yield (outer := instances.get(self._tx, outer.parent_id)).taken_over_by
        for inner in (family := [instance]):
            yield inner.taken_over_by
            family += instances.nested_in(self._tx, inner.id)

    def _once_steps_begun(self, instance: InstanceRecord) -> Iterator[once.Repeat]:
        """Yield the `once` steps that doing the instance anew would repeat, in any definition that it has run with."""
        tx, none = self._tx, RestartOverrides()
        history = {run.digest: run for run in runs.of_instance(tx, instance.id)}
        for digest, run in history.items():
            chain = definitions.pinned(tx, digest)
            plan = checks.plan_run(tx, chain, instance, None, none)
            params = (
                None
                if run.parent_id or "(job)" in instance.identity
                else read_stored(chain.spec.params, run.params)
            )
            yield from once.find_repeats(
                tx, once.PlannedStart(chain, instance, params, run.planned, plan, none)
            )


def _has_done_its_work(tx: Connection, run: RunRecord) -> bool:
    """Tell whether the rules would have ended a stopped run with success, on the results that it got all the same."""
    rule_set = definitions.pinned(tx, run.digest).rule_set
    nested = {child.parent_step: child for child in runs.children(tx, run.id)}
    snapshot = Snapshot(rule_set)
    for step in runs.steps_of(tx, run.id):
        if step.part_of:
            continue
        snapshot[step.name] = step.status
        if step.state is StepState.STOPPED:
            is_done = step.name in nested and _has_done_its_work(tx, nested[step.name])
            snapshot[step.name] = StepStatus.succeeded() if is_done else StepStatus(StepState.RUNNING)
    for fact, truth in recorded_facts(rule_set, run.facts).items():
        snapshot.set_fact(fact, truth)
    end = decide(snapshot).end
    return end is not None and end.code == 0
