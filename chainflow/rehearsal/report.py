"""The report holds all that a rehearsal found."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chainflow.protocols.records import RunRecord
from chainflow.rehearsal.comparison import StepComparison, StepOutcome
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

    def as_json(self) -> dict[str, Any]:
        return {
            "chain": self.run.chain_name,
            **_run_json(self.run),
            "against": self.against and {"run": self.against.id, **_run_json(self.against)},
            "not_idempotent": [step.path for step in self.not_idempotent] if self.twice else None,
            "too_slow": [step.path for step in self.too_slow],
            "fits_forecast": self.fits_forecast,
            "steps": list(map(_step_json, self.steps)),
            "tables": list(map(_table_json, self.tables)),
            "held_back": [{"channel": m.channel, "event": m.event, "title": m.title} for m in self.held_back],
            "kept_in": self.kept_in and str(self.kept_in),
        }


def _run_json(run: RunRecord) -> dict[str, Any]:
    return {name: getattr(run, name) for name in ("state", "error_code", "exit_status", "reason", "params")}


def _outcome_json(result: StepOutcome) -> dict[str, Any]:
    fields = {name: getattr(result.record, name) for name in ("state", "error_code", "exit_status", "error")}
    counters = dict.fromkeys(("read", "write", "filter", "skip"), 0) | (result.record.counters or {})
    return fields | {"counters": counters, "seconds": result.seconds}


def _step_json(step: StepComparison) -> dict[str, Any]:
    return {
        "step": step.path,
        "role": step.mode,
        **_outcome_json(step.rehearsed),
        "peak_memory_bytes": step.peak_bytes,
        "real": step.real and _outcome_json(step.real),
        "slowdown": step.slowdown and round(step.slowdown, 1),
        "forecast": step.forecast and step.forecast.as_json(),
        "fits_forecast": step.fits_forecast,
        "idempotent": None if step.repeat is None else not step.repeat,
        "second_time": step.repeat,
    }


def _table_json(found: TableDifference) -> dict[str, Any]:
    return {
        **{name: getattr(found, name) for name in ("connection", "table", "real_rows", "rehearsed_rows")},
        **{change: found.counts[change] for change in ("added", "removed", "changed")},
        "samples": [sample._asdict() for sample in found.samples],
    }
