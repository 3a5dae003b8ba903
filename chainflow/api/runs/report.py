"""Read a run with its steps, attempts, unmet rules and audit trail."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from chainflow.api.context import find_run, open_store
from chainflow.engine.runtime.ownership import is_alive
from chainflow.engine.state import blame
from chainflow.protocols.records import (
    AttemptRecord,
    DriverRecord,
    InstanceRecord,
    LogEntry,
    RunRecord,
    StepRecord,
)
from chainflow.protocols.states import COMPLETED, RunState, StepState
from chainflow.store.queries import audit_log, definitions, drivers, instances, runs
from chainflow.workspace.folder import Folder

if TYPE_CHECKING:
    from chainflow.deadlines.status import DeadlineReport
    from chainflow.definitions.chain import Chain

COUNTERS = ("read", "write", "filter", "skip")


@dataclass(frozen=True)
class UnmetCondition:
    wanted: str
    actual: str | None


@dataclass(frozen=True)
class UnmetRule:
    line: int
    rule: str
    parts: list[UnmetCondition]


@dataclass(frozen=True)
class RunReport:
    run: RunRecord
    instance: InstanceRecord
    steps: list[StepRecord]
    attempts: list[AttemptRecord]
    acts: list[LogEntry]
    driver: DriverRecord | None
    # It should be running, but its process is gone.
    dead: bool
    unmet: list[UnmetRule]
    culprits: list[StepRecord]
    # The latest nested run of each `chain` step.
    nested: dict[str, "RunReport"]
    # The newest run of the instance, which may be this one.
    latest_id: int
    at: datetime
    # Worked out only for somebody who looks at the run.
    outlook: "DeadlineReport | None" = None

    def as_json(self) -> dict[str, Any]:
        logs: dict[str, list[AttemptRecord]] = {}
        for attempt in self.attempts:
            logs.setdefault(attempt.step_name, []).append(attempt)
        parts: dict[str, list[dict[str, Any]]] = {}
        for step in self.steps:
            if step.part_of:
                parts.setdefault(step.part_of, []).append(
                    _step_as_json(step, logs) | {"partition": step.part_value}
                )
        return run_as_json(self.run, self.dead) | {
            "identity": self.instance.identity,
            "instance_outcome": self.instance.outcome,
            **(self.outlook.as_json() if self.outlook else {}),
            "steps": [
                _step_as_json(step, logs)
                | ({"parts": parts[step.name]} if step.name in parts else {})
                | ({"nested": self.nested[step.name].as_json()} if step.name in self.nested else {})
                for step in self.steps
                if not step.part_of
            ],
            "unmet_rules": [
                {"line": unmet.line, "rule": unmet.rule, "unmet": [vars(part) for part in unmet.parts]}
                for unmet in self.unmet
            ],
            "audit": [
                {
                    "at": act.at,
                    "user": act.user_name,
                    "operation": act.operation,
                    "step": act.step_name,
                    "info": act.info,
                }
                for act in self.acts
            ],
        }


def get_run(folder: Folder, reference: str | int) -> RunReport:
    """Read the report of a run, with its deadlines and its predicted finish."""
    with open_store(folder) as store, store.read() as tx:
        return with_outlook(tx, folder, read_report(tx, find_run(tx, reference).id, datetime.now(UTC)))


def with_outlook(tx: Connection, folder: Folder, found: RunReport) -> RunReport:
    from chainflow.api.runs.outlook import outlook_of

    return replace(found, outlook=outlook_of(tx, folder, found.run, found.at))


def read_report(tx: Connection, run_id: int, now: datetime, chain: "Chain | None" = None) -> RunReport:
    """Read the report of a run, without its outlook. Passing the run's `chain` saves loading it."""
    run = runs.get(tx, run_id)
    assert run is not None
    steps, driver = runs.steps_of(tx, run.id), drivers.get_all(tx).get(run.driver_id or "")
    nested = {str(child.parent_step): child.id for child in runs.children(tx, run.id)}
    is_deciding = run.state in (RunState.RUNNING, RunState.CHAIN_STALLED) and not run.pending_final_state
    is_blameless = run.state in (RunState.FAILED, RunState.STOPPED) and all(
        step.state in (StepState.SUCCEEDED, StepState.NOT_STARTED) for step in steps
    )
    load_chain = cache(lambda: chain or definitions.pinned(tx, run.digest))
    return RunReport(
        run=run,
        instance=instances.get(tx, run.instance_id),
        steps=steps,
        attempts=runs.attempts_of(tx, run.id),
        acts=audit_log.operator_actions(tx, run.id),
        driver=driver,
        dead=is_dead(run, driver, now),
        unmet=_unmet_rules(load_chain(), run, steps) if is_deciding or is_blameless else [],
        culprits=blame.culprits(run, steps, load_chain),
        nested={step: read_report(tx, child, now) for step, child in nested.items()},
        latest_id=runs.latest(tx, instance_id=run.instance_id)[0].id,
        at=now,
    )


def is_dead(run: RunRecord, driver: DriverRecord | None, now: datetime) -> bool:
    """Return whether the run should be running, although its driver's process is gone."""
    return run.driver_id is not None and not is_alive(driver, now)


def run_as_json(run: RunRecord, dead: bool) -> dict[str, Any]:
    return {
        "run": run.id,
        "instance": run.instance_id,
        "chain": run.chain_name,
        "job": run.job_name,
        "restart_of": run.restart_of,
        "parent": run.parent_id,
        "state": "DEAD" if dead else run.state.value,
        "error_code": run.error_code if run.ended_at else None,
        "exit_status": run.exit_status,
        "reason": run.reason,
        "params": run.params,
        "planned": run.planned,
        "started": run.started_at,
        "ended": run.ended_at,
    }


def _step_as_json(step: StepRecord, by_step: dict[str, list[AttemptRecord]]) -> dict[str, Any]:
    attempts = by_step.get(step.name, [])
    return {
        "step": step.name,
        "state": step.state.value,
        "error_code": step.error_code,
        "exit_status": step.exit_status,
        "counters": dict.fromkeys(COUNTERS, 0) | (step.counters or {}),
        "error": step.error,
        "note": step.note,
        "output": step.output,
        "progress": step.progress and {key: getattr(step.progress, key) for key in ("done", "total", "rate")},
        "kept_from": step.kept_from if step.state is not StepState.NOT_STARTED else None,
        "started": step.started_at,
        "ended": step.ended_at,
        "attempts": len(attempts),
        "logs": [attempt.log for attempt in attempts if attempt.log],
    }


def _unmet_rules(chain: "Chain", run: RunRecord, steps: list[StepRecord]) -> list[UnmetRule]:
    """Of a run that has ended, only if that was for want of a rule."""
    from chainflow.rules.explain import recorded_facts, unmet_rules
    from chainflow.rules.snapshot import Snapshot

    by_name, facts = {step.name: step for step in steps}, recorded_facts(chain.rule_set, run.facts)
    if run.ended_at:
        snapshot = Snapshot(chain.rule_set, {name: by_name[name].status for name in chain.steps})
        for fact, truth in facts.items():
            snapshot.set_fact(fact, truth)
        if snapshot.true_ends or snapshot.startable:
            return []
    return [
        UnmetRule(
            rule.line,
            str(rule),
            [UnmetCondition(str(wanted), step and _describe_state(by_name[step])) for wanted, step in parts],
        )
        for rule, parts in unmet_rules(chain.rule_set, lambda name: by_name[name].status, facts)
    ]


def _describe_state(step: StepRecord) -> str:
    if step.state not in COMPLETED:
        return f"{step.name} is {step.state}"
    code = f" with code {step.error_code}" if step.state is StepState.FAILED else ""
    ordinary = step.exit_status in ("COMPLETED", step.state.value)
    return f"{step.name} {step.state}{code}" + ("" if ordinary else f" ({step.exit_status})")
