"""The report holds all that a rehearsal found."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.rehearsal.comparison import StepComparison
from chainflow.rehearsal.file_diff import FileDifference
from chainflow.rehearsal.table_diff import TableDifference
from chainflow.rehearsal.timing import DeadlineCheck
from chainflow.store.queries.outbox import OutboxMessage


@dataclass(frozen=True)
class RehearsalReport:
    """This is the result of `chainflow rehearse`."""

    run: RunRecord
    against: RunRecord | None
    steps: list[StepComparison]
    tables: list[TableDifference]
    files: list[FileDifference]
    deadlines: list[DeadlineCheck]
    held_back: list[OutboxMessage]
    # The end of the log of each step that failed.
    log_ends: Mapping[str, list[str]]
    twice: bool
    kept_in: Path | None

    @property
    def not_idempotent(self) -> list[StepComparison]:
        return [step for step in self.steps if step.repeat]

    @property
    def too_slow(self) -> list[StepComparison]:
        return [step for step in self.steps if step.slowdown or step.fits_forecast is False]

    @property
    def missed_deadlines(self) -> list[DeadlineCheck]:
        return [check for check in self.deadlines if check.missed]

    @property
    def missing_tables(self) -> list[TableDifference]:
        """Return the tables to compare that are nowhere. A run that did not succeed may not have made them yet."""
        return [table for table in self.tables if table.is_missing and self.run.state is RunState.SUCCEEDED]

    @property
    def has_passed(self) -> bool:
        faults = (self.too_slow, self.not_idempotent, self.missed_deadlines, self.missing_tables)
        return self.run.state is RunState.SUCCEEDED and not any(faults)

    @property
    def fits_forecast(self) -> bool | None:
        """Return whether every step kept to its forecast, or None if no step has one."""
        verdicts = [step.fits_forecast for step in self.steps if step.forecast]
        return all(verdicts) if verdicts else None
