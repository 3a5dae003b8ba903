"""Where a run stands against its deadlines."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection

from chainflow.deadlines.history import read_history
from chainflow.deadlines.prediction import Prediction, Prospect
from chainflow.deadlines.timeline import Limits
from chainflow.definitions.chain import Chain
from chainflow.protocols.records import RunRecord
from chainflow.store import runs
from chainflow.store.deadlines import DeadlineRecord


class Standing(StrEnum):
    MET = "met"
    MET_LATE = "met late"
    # The rest, worst first.
    MISSED = "missed"
    LIKELY_LATE = "likely late"
    AT_RISK = "at risk"
    ON_TIME = "on time"
    OPEN = "open"


@dataclass(frozen=True)
class Due:
    """One deadline, at one moment."""

    watch: DeadlineRecord
    met_at: datetime | None
    prediction: Prediction | None
    now: datetime

    @property
    def slack(self) -> timedelta | None:
        """From the finish, real or likely, to the deadline. Below zero if that is late."""
        finish = self.met_at or (self.prediction and self.prediction.finish and self.prediction.finish.likely)
        return self.watch.due_at - finish if finish else None

    @property
    def standing(self) -> Standing:
        due, prediction = self.watch.due_at, self.prediction
        if self.met_at:
            return Standing.MET if self.met_at <= due else Standing.MET_LATE
        if self.now >= due:
            return Standing.MISSED
        if not (prediction and prediction.finish):
            return Standing.OPEN
        if prediction.finish.likely > due:
            return Standing.LIKELY_LATE
        if prediction.caveat:
            return Standing.OPEN
        return Standing.AT_RISK if prediction.finish.latest > due else Standing.ON_TIME

    def as_json(self) -> dict[str, Any]:
        watch = self.watch
        return {
            "chain": watch.chain_name,
            "job": watch.job_name,
            "step": watch.step_name or None,
            "run": watch.run_id,
            "planned": watch.local(watch.planned_at),
            "due": watch.local(watch.due_at),
            "standing": self.standing.value,
            "slack": None if self.slack is None else round(self.slack.total_seconds(), 3),
            "next_alert": None if self.met_at else watch.ring_at and watch.local(watch.ring_at),
        }


@dataclass(frozen=True)
class Outlook:
    # That of the whole run comes first.
    deadlines: list[Due]
    # None unless the run is under way.
    prediction: Prediction | None

    @property
    def tightest(self) -> Due | None:
        """The deadline to look at first."""
        worst_first = list(Standing)
        unmet = [due for due in self.deadlines if not due.met_at]
        return min(unmet, key=lambda due: (worst_first.index(due.standing), due.watch.due_at), default=None)

    def as_json(self) -> dict[str, Any]:
        slack = self.tightest.as_json()["slack"] if self.tightest else None
        return {
            "deadlines": [due.as_json() for due in self.deadlines],
            "prediction": self.prediction and self.prediction.as_json(),
            "slack": slack,
            "critical_path": self.prediction.critical_path if self.prediction else [],
        }


def limits_of(chain: Chain, run: RunRecord | None, pools: Mapping[str, int]) -> Limits:
    places = (run and run.options.max_parallel) or chain.spec.max_parallel
    return Limits(places, pools) if places else Limits(pools=pools)


def read_prospect(
    tx: Connection, run: RunRecord, chain: Chain, pools: Mapping[str, int], now: datetime
) -> Prospect:
    nested = {str(c.parent_step): c for c in runs.live_children(tx, run.id)} if chain.children else {}
    return Prospect(
        chain,
        run,
        {step.name: step for step in runs.steps_of(tx, run.id)},
        read_history(tx, chain),
        limits_of(chain, run, pools),
        now,
        {step: read_prospect(tx, child, chain.children[step], pools, now) for step, child in nested.items()},
    )
