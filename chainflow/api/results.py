"""Define what the Python interface returns. These classes are public, so they hold plain values and no records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class StepDefinition:
    """Describes a step as it finally stands, with its program and the defaults. `kind` is its key, like "sql"."""

    kind: str
    timeout: timedelta | None
    retries: int
    once: bool
    pool: str | None


@dataclass(frozen=True, kw_only=True)
class Chain:
    """Describes a chain file that could be read. The functions that take one read its file again."""

    name: str
    file: Path
    workspace: Path
    steps: tuple[str, ...]
    params: tuple[str, ...]
    jobs: tuple[str, ...]
    # Set if it was loaded by the name of one of its jobs, whose parameters then apply.
    job: str | None = None
    # The profile that it was loaded under, which the functions that take it then use.
    profile: str | None = None
    step_definitions: Mapping[str, StepDefinition] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Reports one result of `validate`. `line` is 0 for the file as a whole.

    `fix` has rules to add or, for a finding about needs, keys of which any one cures it.
    """

    code: str
    severity: str
    file: str
    line: int
    message: str
    fix: tuple[str, ...]
    # The first business date that a finding about needs affects.
    date: "date | None" = None


@dataclass(frozen=True, kw_only=True)
class Validation:
    """Holds a chain's verdict and findings. `ok` is whether `chainflow validate` would pass the chain."""

    ok: bool
    verdict: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """Says how a step ended. `kept` means that the result is an earlier run's, and nothing was executed."""

    state: str
    error_code: int | None
    exit_status: str | None
    error: str | None = None
    output: Any = None
    counters: Mapping[str, int] = field(default_factory=dict)
    kept: bool = False


@dataclass(frozen=True, kw_only=True)
class InstanceResult:
    """Says what `downstream` did with an instance. `outcome` is its run's state, "left stale" or "refused"."""

    chain: str
    date: date
    params: Mapping[str, str]
    outcome: str
    run_id: int | None
    stale: bool
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """Says how a run ended, or how it stands. `ok` is whether the command would exit with 0."""

    id: int
    state: str
    error_code: int | None
    exit_status: str | None
    steps: Mapping[str, StepResult]
    downstream: tuple[InstanceResult, ...] = ()

    @property
    def ok(self) -> bool:
        return self.state == "SUCCEEDED" and all(
            each.outcome in ("SUCCEEDED", "left stale") for each in self.downstream
        )


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """Holds the path that the rules took. `started` has the steps in the order in which they started."""

    state: str
    error_code: int | None
    started: tuple[str, ...]
    steps: Mapping[str, StepResult]


@dataclass(frozen=True, kw_only=True)
class GridDate:
    """Says how one business date of a chain stands. `runs` has the latest run of each of its instances."""

    chain: str
    date: date
    state: str
    runs: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Instance:
    """Holds one row of the view `instances`."""

    chain_name: str
    business_date: date | None
    params: Mapping[str, str]
    state: str
    stale: bool
    run_id: int | None
    start_date: datetime | None
    end_date: datetime | None
    deadline: datetime | None
    late: bool
    read_count: int | None
    write_count: int | None
    skip_count: int | None


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    """Gives the figures of one run in a plan. What is unknown is None, and `basis` then says why."""

    chain: str
    date: "date | None"
    start: datetime | None
    finish: datetime | None
    latest_start: datetime | None
    deadline: datetime | None
    slack_seconds: float | None
    critical: bool
    basis: str


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Holds the runs of a plan, in the order of their starts."""

    runs: tuple[PlannedRun, ...]
