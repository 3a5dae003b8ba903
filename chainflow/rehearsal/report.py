"""The report holds all that a rehearsal found."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from chainflow.protocols.records import RunRecord
from chainflow.rehearsal.comparison import StepComparison
from chainflow.rehearsal.table_diff import TableDifference
from chainflow.store.queries.outbox import OutboxMessage


@dataclass(frozen=True)
class RehearsalReport:
    """This is the result of `chainflow rehearse`."""

    run: RunRecord
    against: RunRecord | None
    steps: list[StepComparison]
    tables: list[TableDifference]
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
    def fits_forecast(self) -> bool | None:
        """Return whether every step kept to its forecast, or None if no step has one."""
        verdicts = [step.fits_forecast for step in self.steps if step.forecast]
        return all(verdicts) if verdicts else None
