"""Rows as objects. Each field is the column of the same name."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from chainflow.protocols.states import ACTIVE, COMPLETED, RunState, StepState, StepStatus


@dataclass(kw_only=True)
class InstanceRecord:
    id: int = 0
    chain_name: str
    key: str
    identity: dict[str, str]
    generation: str
    outcome: str | None = None
    parent_id: int | None = None
    purged: bool = False


@dataclass(kw_only=True)
class RunRecord:
    id: int = 0
    instance_id: int
    generation: str
    chain_name: str
    job_name: str | None = None
    digest: str
    params: dict[str, str]
    planned_at: datetime
    timezone: str
    options: dict[str, Any] = field(default_factory=dict)
    user_name: str
    restart_of: int | None = None
    parent_id: int | None = None
    parent_step: str | None = None
    driver_id: str | None = None
    state: RunState = RunState.QUEUED
    closing_as: RunState | None = None
    error_code: int | None = None
    exit_status: str | None = None
    reason: str | None = None
    facts: dict[str, bool | None] | None = None
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def planned(self) -> datetime:
        return self.planned_at.astimezone(ZoneInfo(self.timezone))

    @property
    def log_folder(self) -> str:
        """With the date in it, so that two stores used from one workspace never share a folder."""
        return f"{self.id}_{self.created_at:%Y-%m-%d_%H%M%S}"

    def entry(self, at: datetime, operation: str, **details: Any) -> "LogEntry":
        return LogEntry(
            at=at,
            operation=operation,
            job_name=self.job_name,
            chain_name=self.chain_name,
            run_id=self.id,
            planned_at=self.planned_at,
            **details,
        )


@dataclass(kw_only=True, slots=True)
class StepRecord:
    run_id: int = 0
    name: str
    position: int
    part_of: str | None = None
    part: Any = None
    state: StepState = StepState.NOT_STARTED
    error_code: int | None = None
    exit_status: str | None = None
    error: str | None = None
    note: str | None = None
    sequence: int | None = None
    started_after: int | None = None
    attempts: int = 0
    failures: int = 0
    due_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    stopping: bool = False
    interrupted: bool = False
    skip: bool = False
    pause: bool = False
    pause_before: bool = False
    restart_on_recovery: bool = False
    restart_on_failure: bool = False
    held: dict[str, Any] | None = None
    kept_from: int | None = None
    epoch: str | None = None
    output: Any = None
    context: dict[str, Any] | None = None
    run_context: dict[str, Any] | None = None
    counters: dict[str, int] | None = None
    progress: dict[str, Any] | None = None
    # A part's label, if it holds a secret. This alone is no column: see `runs.step_from_row`.
    masked_label: str | None = None

    @property
    def status(self) -> StepStatus:
        """What the rules see. Waiting for a slot or a retry is RUNNING to them, so that load cannot sway them."""
        if self.state in COMPLETED:
            return StepStatus(self.state, self.error_code, self.exit_status)
        delayed = self.state is StepState.SCHEDULED and self.due_at is not None
        return StepStatus(StepState.RUNNING if self.state in ACTIVE and not delayed else self.state)


@dataclass(kw_only=True)
class AttemptRecord:
    run_id: int
    step_name: str
    number: int
    state: StepState = StepState.RUNNING
    error_code: int | None = None
    error: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    log: str | None = None
    pool: str | None = None


@dataclass(kw_only=True)
class DriverRecord:
    id: str
    role: str
    host: str
    # Equal only where process ids mean the same: one boot of one host, in one container.
    machine: str
    pid: int
    born: float
    started_at: datetime
    lease_ends_at: datetime


@dataclass(kw_only=True)
class LogEntry:
    at: datetime
    operation: str
    job_name: str | None = None
    chain_name: str | None = None
    run_id: int | None = None
    step_name: str | None = None
    status: str | None = None
    error_code: int | None = None
    exit_status: str | None = None
    planned_at: datetime | None = None
    started_at: datetime | None = None
    user_name: str | None = None
    info: str | None = None
