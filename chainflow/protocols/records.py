"""The records of instances, runs, steps and attempts, which the engine changes and the store keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import date, datetime
from enum import Enum, auto
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from chainflow.protocols.masked import Masked
from chainflow.protocols.states import ACTIVE, COMPLETED, RunState, StepState, StepStatus, read_result

# Stands for the driver of a run that its own driver could neither carry on nor end.
QUARANTINE = "quarantine"


# Among which runs a run with needs goes one at a time: those of its serial chain, or those of its job.
Turn = Literal["chain", "job"]


class Staleness(NamedTuple):
    """Why an instance is stale."""

    # The run whose redo began it all, and its instance.
    correction: int
    origin: int
    # The nearest instance further up that has been redone, and the run that did that.
    redone: str
    redone_by: int
    # The stale instance that this one used, unless it used the redone one itself.
    through: str | None = None

    def __str__(self) -> str:
        if self.through:
            return f"it used {self.through}, which is stale since {self.redone} was redone as run {self.redone_by}"
        return f"it used {self.redone}, which has since been redone as run {self.redone_by}"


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
    business_date: date | None = None
    success_run_id: int | None = None
    stale: Staleness | None = None
    taken_over_by: str | None = None

    @property
    def is_stale(self) -> bool:
        return self.stale is not None and self.outcome == RunState.SUCCEEDED


class Attribution(NamedTuple):
    """Whose a chain is, and under which profile it was read."""

    owner: str | None = None
    tags: Sequence[str] = ()
    profile: str | None = None


class RunOptions(NamedTuple):
    """How a run was asked to behave, beyond what its chain says."""

    max_parallel: int | None = None
    # The steps that it begins with, although no rule has started them.
    start_at: Sequence[str] = ()
    # The late chains that it stands in for, the first of them first.
    fallback_for: Sequence[str] = ()
    # Its deadlines raise no alerts, as in a rehearsal.
    unwatched: bool = False
    # The needs that it goes without. `engine/needs/waivers.py` has the format.
    waivers: Sequence[str] = ()
    turn: Turn | None = None
    # In a correction: how many runs of its job may be live at once.
    parallel: int | None = None
    # Its needs have no timeout, since in a correction it is queued long before they can be met.
    untimed: bool = False
    # As they were when it was opened. Its definition has the vars filled in, so these are only for the record.
    profile: str | None = None
    vars: Mapping[str, str] = {}


class RuleError(NamedTuple):
    """Why a rule of a live run cannot be evaluated, as when its subquery names a table that is missing."""

    # Of the latest evaluation.
    message: str
    since: datetime
    # How many evaluations in a row have failed, counted until the subscribers have been told.
    failures: int = 1
    is_reported: bool = False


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
    options: RunOptions = field(default_factory=RunOptions)
    user_name: str
    restart_of: int | None = None
    parent_id: int | None = None
    parent_step: str | None = None
    driver_id: str | None = None
    state: RunState = RunState.QUEUED
    # The state that the run will end in, once its active steps have exited.
    pending_final_state: RunState | None = None
    error_code: int | None = None
    exit_status: str | None = None
    reason: str | None = None
    facts: dict[str, bool | None] | None = None
    rule_error: RuleError | None = None
    # Set while it may not be given a driver.
    waits_for: Literal["needs", "turn"] | None = None
    # When the first of its unmet needs times out.
    wait_until: datetime | None = None
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def planned(self) -> datetime:
        return self.planned_at.astimezone(ZoneInfo(self.timezone))

    @property
    def why_dead(self) -> str:
        """Say why the run has no process, given that its driver is not alive."""
        return str(self.reason) if self.driver_id == QUARANTINE else "the process that drove it is gone"

    @property
    def log_folder(self) -> str:
        """Name the folder of the run's logs. It has the date, so that two stores of one workspace never share it."""
        return _log_folder(self.id, self.created_at)

    def entry(self, at: datetime, operation: str, **details: Any) -> "LogEntry":
        """Make an entry about this run for the audit log."""
        return LogEntry(
            at=at,
            operation=operation,
            job_name=self.job_name,
            chain_name=self.chain_name,
            run_id=self.id,
            planned_at=self.planned_at,
            **details,
        )


@lru_cache(maxsize=256)  # Every attempt asks twice.
def _log_folder(run_id: int, created_at: datetime) -> str:
    return f"{run_id}_{created_at:%Y-%m-%d_%H%M%S}"


@dataclass(frozen=True)
class RestartOverrides:
    """The steps that an operator wants a restart to redo or to assume. `outer.inner` names a nested step."""

    from_steps: Sequence[str] = ()
    # Like `from_steps`, and also allows a `once` step to be executed again.
    redo: Sequence[str] = ()
    # SUCCEEDED, FAILED or FAILED:CODE, by step.
    assume: Mapping[str, str] = field(default_factory=dict)

    def __add__(self, other: "RestartOverrides") -> "RestartOverrides":
        return RestartOverrides(
            [*self.from_steps, *other.from_steps], [*self.redo, *other.redo], {**self.assume, **other.assume}
        )

    @property
    def paths(self) -> list[str]:
        return [*self.from_steps, *self.redo, *self.assume]

    def under(self, outer: str) -> "RestartOverrides":
        """Return a nested chain's overrides as its parent spells them."""
        return RestartOverrides(
            [f"{outer}.{step}" for step in self.from_steps],
            [f"{outer}.{step}" for step in self.redo],
            {f"{outer}.{step}": result for step, result in self.assume.items()},
        )

    def assumed(self, step: str) -> StepStatus:
        return read_result(self.assume[step])

    def as_flags(self) -> list[str]:
        return [
            *(f"--from {step}" for step in self.from_steps),
            *(f"--redo {step}" for step in self.redo),
            *(f"--assume {step}={result}" for step, result in self.assume.items()),
        ]


class PendingResult(NamedTuple):
    """A result that the rules have not seen yet: it is next in line, kept from an earlier run, or behind a pause."""

    status: StepStatus
    # Its place among the kept results, which are replayed in order when the run begins.
    order: int | None = None


class Progress(NamedTuple):
    """How far an attempt has come. Times are seconds since 1970."""

    done: float
    total: float | None
    at: float
    # The first report. The rate counts from there, so that work done before a restart does not inflate it.
    first_at: float
    first_done: float

    @property
    def rate(self) -> float | None:
        seconds, done = self.at - self.first_at, self.done - self.first_done
        return done / seconds if seconds > 0 and done > 0 else None


class _Survives(Enum):
    """What a field of a step survives. One that survives RESUME survives KEEP too."""

    # The step is redone, and goes on from where it left off.
    RESUME = auto()
    # A restart keeps the step's result.
    KEEP = auto()
    # It belongs to one execution of the step.
    NOTHING = auto()


def _survives(what: _Survives, default: Any = None) -> Any:
    return field(default=default, metadata={"survives": what})


@dataclass(kw_only=True, slots=True)
class StepRecord:
    """A step in one run, or one part of a partitioned step. The rules never see parts."""

    run_id: int = 0
    name: str
    position: int
    part_of: str | None = None
    part_value: Any = None
    # The part's whole label, if its name hides some of it: a secret, or the rest of a very long one.
    masked_label: str | None = None
    # For a step whose `partition` is to be planned anew: the parts of the outdated plan.
    carried_over_parts: Sequence["StepRecord"] = ()
    # For a `chain` step: the operator's overrides for the nested run, until that starts. One with parts has them as
    # its own chain spells them, until it shares them out.
    nested_overrides: RestartOverrides | None = None

    # From the definition, unless an operator has altered them.
    skip: bool = False
    pause: bool = False
    pause_before: bool = False
    restart_on_recovery: bool = False
    restart_on_failure: bool = False

    state: StepState = StepState.NOT_STARTED
    attempts: int = 0
    # When a delay or a time limit runs out.
    due_at: datetime | None = None
    stopping: bool = False

    # Names a line of work, such as a chunk step's checkpoints. It is new once that work is forgotten.
    epoch: str | None = _survives(_Survives.RESUME)
    context: dict[str, Any] | None = _survives(_Survives.RESUME)
    run_context: dict[str, Any] | None = _survives(_Survives.RESUME)

    output: Any = _survives(_Survives.KEEP)
    counters: dict[str, int] | None = _survives(_Survives.KEEP)
    error: str | None = _survives(_Survives.KEEP)
    note: str | None = _survives(_Survives.KEEP)
    started_at: datetime | None = _survives(_Survives.KEEP)
    ended_at: datetime | None = _survives(_Survives.KEEP)

    error_code: int | None = _survives(_Survives.NOTHING)
    exit_status: str | None = _survives(_Survives.NOTHING)
    pending_result: PendingResult | None = _survives(_Survives.NOTHING)
    # The run that executed it, if that is an earlier one.
    kept_from: int | None = _survives(_Survives.NOTHING)
    # Its place in the order of completions, and how many steps had completed when a rule started it.
    sequence: int | None = _survives(_Survives.NOTHING)
    started_after: int | None = _survives(_Survives.NOTHING)
    progress: Progress | None = _survives(_Survives.NOTHING)
    failures: int = _survives(_Survives.NOTHING, 0)
    # A crash cut it off.
    interrupted: bool = _survives(_Survives.NOTHING, False)
    # It ended with some of its work committed, so only a person may have it repeated.
    unsafe_to_repeat: bool = _survives(_Survives.NOTHING, False)

    @property
    def label(self) -> str:
        """Return a part's own name: `north`, for `load[north]`."""
        return self.name[len(self.part_of or "") + 1 : -1]

    @property
    def status(self) -> StepStatus:
        """Return what the rules see. To them a wait for a slot or a retry is RUNNING, so load cannot sway them."""
        if self.state in COMPLETED:
            return StepStatus(self.state, self.error_code, self.exit_status)
        delayed = self.state is StepState.SCHEDULED and self.due_at is not None
        return StepStatus(StepState.RUNNING if self.state in ACTIVE and not delayed else self.state)

    @property
    def result(self) -> StepStatus | None:
        """Return how the step ended, whether or not the rules have seen that yet."""
        if self.pending_result:
            return self.pending_result.status
        return self.status if self.state in COMPLETED else None

    def new_part(self, label: str, value: Any, position: int = 0) -> "StepRecord":
        return StepRecord(
            run_id=self.run_id,
            name=f"{self.name}[{label}]",
            position=position,
            part_of=self.name,
            part_value=value,
            masked_label=label if isinstance(label, Masked) else None,
            restart_on_recovery=self.restart_on_recovery,
        )

    def report_progress(self, done: float, total: float | None, now: datetime) -> None:
        at, before = now.timestamp(), self.progress
        self.progress = Progress(
            done, total, at, *((before.first_at, before.first_done) if before else (at, done))
        )

    def resume_from(self, old: "StepRecord") -> None:
        """Go on with the work that an earlier run left unfinished."""
        self._copy(old, _Survives.RESUME)

    def keep_from(self, old: "StepRecord", order: int | None) -> None:
        """Take an earlier run's result, for the rules to see again. A pause that nobody has lifted still holds."""
        assert old.result is not None
        self._copy(old, _Survives.RESUME, _Survives.KEEP)
        self.pending_result, self.kept_from = PendingResult(old.result, order), old.kept_from or old.run_id
        self.skip, self.pause = old.skip, old.pause

    def carry_over(self, old: "StepRecord") -> None:
        """Take the place of a part with the same value in an outdated plan, finished or not."""
        self._copy(old, _Survives.RESUME, _Survives.KEEP)
        self.state, self.error_code, self.exit_status = old.state, old.error_code, old.exit_status
        self.kept_from = old.kept_from

    def clear_result(self, *, keep_saved_work: bool) -> None:
        blank = StepRecord(name=self.name, position=self.position)
        self._copy(blank, _Survives.KEEP, _Survives.NOTHING, *([] if keep_saved_work else [_Survives.RESUME]))

    def _copy(self, other: "StepRecord", *groups: _Survives) -> None:
        for group in groups:
            for name in _FIELDS[group]:
                setattr(self, name, getattr(other, name))


_FIELDS = {
    what: [f.name for f in fields(StepRecord) if f.metadata.get("survives") is what] for what in _Survives
}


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
    # When the process began, in seconds after the boot.
    born: float
    started_at: datetime
    lease_ends_at: datetime
    capacity: int | None = None


@dataclass(kw_only=True)
class LogEntry:
    """One row of the audit log."""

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
