"""Turn the runs in the store that are live, or that have to be restarted, into expected runs."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import cache, partial

from sqlalchemy import Connection

from chainflow.deadlines.prediction import RunPredictor
from chainflow.deadlines.records import met_at
from chainflow.engine.runtime.causes import read_causes
from chainflow.engine.runtime.ownership import SCHEDULER
from chainflow.needs.instances import InstanceRef
from chainflow.planning.expected import ExpectedRun, OverlapPolicy
from chainflow.planning.network import Hold, HoldKind
from chainflow.protocols.records import QUARANTINE, DriverRecord, RunRecord
from chainflow.protocols.states import RunState
from chainflow.scheduler.lookahead.networks import Networks
from chainflow.scheduler.lookahead.timetables import Timetables
from chainflow.store.queries import definitions, live_runs, lookahead
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.queries.lookahead import ChainExtent
from chainflow.store.queries.run_needs import NeedRecord

_FAILURE_SHOWN_FOR = timedelta(days=1)
# A chain with more steps than this has fewer of its idle runs planned, in proportion.
_USUAL_STEPS, _LEAST_IDLE = 10, 3


def runs_to_plan(
    tx: Connection, most_idle: int, extents: Mapping[str, ChainExtent], now: datetime
) -> tuple[list[RunRecord], Counter[str]]:
    """Return the live runs and the recent failures, and count by chain the idle runs that are too many.

    Those with the soonest alerts are kept, and then the newest.
    """
    at_work, alerts = live_runs.at_work(tx), lookahead.next_alerts(tx)
    found = lookahead.live_run_chains(tx) | lookahead.failed_run_chains(tx, now - _FAILURE_SHOWN_FOR)
    idle: Counter[str] = Counter()
    left_out: Counter[str] = Counter()
    kept = []
    for run_id in sorted(found, key=lambda each: (each not in alerts, alerts.get(each, now), -each)):
        chain = found[run_id]
        steps = max(extents[chain].steps if chain in extents else 0, _USUAL_STEPS)
        idle[chain] += run_id not in at_work
        if run_id in at_work or idle[chain] <= max(_LEAST_IDLE, most_idle * _USUAL_STEPS // steps):
            kept.append(run_id)
        else:
            left_out[chain] += 1
    return lookahead.runs_with_ids(tx, kept), left_out


class StoredRuns:
    """Describes runs as they stand in one snapshot of the store."""

    def __init__(
        self, tx: Connection, timetables: Timetables, networks: Networks, drivers: Mapping[str, DriverRecord]
    ) -> None:
        """`drivers` are those that are alive."""
        self._tx, self._timetables, self._networks, self._drivers = tx, timetables, networks, drivers
        self._has_scheduler = any(driver.role == SCHEDULER for driver in drivers.values())
        self._restarts = lookahead.restart_times(tx)
        self._pinned = cache(partial(definitions.pinned, tx))
        self.records: dict[ExpectedRun, RunRecord] = {}
        self.missing_needs: dict[ExpectedRun, list[NeedRecord]] = {}
        self.deadlines: dict[tuple[ExpectedRun, str], DeadlineRecord] = {}

    def describe(self, found: Sequence[RunRecord]) -> list[ExpectedRun]:
        unstarted = [run.id for run in found if not (run.started_at or run.ended_at)]
        needs, altered = (
            lookahead.missing_needs(self._tx, unstarted),
            lookahead.altered_runs(self._tx, unstarted),
        )
        deadlines = lookahead.deadlines_of(self._tx, [run.id for run in found])
        described = [self._describe(run, altered, deadlines.get(run.id, [])) for run in found]
        self.missing_needs |= {each: needs.get(each.run_id or 0, []) for each in described}
        return described

    def _describe(
        self, run: RunRecord, altered: Collection[int], deadlines: list[DeadlineRecord]
    ) -> ExpectedRun:
        driver, outline = self._drivers.get(run.driver_id or ""), self._timetables.chain(run.chain_name)
        expected = ExpectedRun(
            chain=run.chain_name,
            instance=self._instance_of(run),
            job=run.job_name,
            planned=run.planned_at.timestamp(),
            zone=run.timezone,
            params=run.params,
            state="waiting" if run.waits_for else "DEAD" if run.driver_id and not driver else run.state.value,
            run_id=run.id,
            started=run.started_at.timestamp() if run.started_at and not run.ended_at else None,
            driver=driver.id if driver and driver.role != SCHEDULER else None,
        )
        if run.options.turn == "job" and run.job_name and not run.ended_at:
            expected.overlap = OverlapPolicy("wait", most_live=run.options.parallel or 1)
        is_from_nothing = not (run.started_at or run.ended_at or run.restart_of or run.id in altered)
        steps = {}
        if is_from_nothing and outline and outline.digest == run.digest and not run.options.max_parallel:
            expected.network = self._networks.of_new_run(
                run.chain_name, run.digest, expected.planned, run.timezone
            )
        else:
            steps = dict(self._follow(run, expected).steps)
        self.records[expected] = run
        for deadline in deadlines:
            if not met_at(deadline, run, steps):
                expected.deadlines[deadline.step_name] = deadline.due_at.timestamp()
                self.deadlines[expected, deadline.step_name] = deadline
        return expected

    def _follow(self, run: RunRecord, expected: ExpectedRun) -> RunPredictor:
        """Fill in what is left of the run, and what keeps it from going on."""
        predictor = self._networks.predictor_of(run, expected.driver)
        if expected.state == "DEAD" and (run.driver_id == QUARANTINE or not self._has_scheduler):
            predictor = replace(predictor, run=replace(run, state=RunState.FAILED))
            expected.hold = Hold(HoldKind.FAULT, "has lost its process", ("resume", str(run.id)))
        elif run.id in self._restarts:
            expected.not_before = self._restarts[run.id].timestamp()
            expected.state = "restarting"
        elif hold := predictor.fault:
            causes = read_causes(self._tx, run, self._pinned) if hold.kind is HoldKind.FAULT else []
            expected.hold = hold._replace(text=f"{hold.text} at {causes[0][0]}") if causes else hold
        expected.network = self._networks.of_run(predictor)
        return predictor

    def _instance_of(self, run: RunRecord) -> InstanceRef | None:
        # Its parameters may be those of a definition that has since been edited.
        with suppress(KeyError, ValueError):
            if (outline := self._timetables.chain(run.chain_name)) and outline.date_param:
                further = tuple((name, run.params[name]) for name in outline.further_params)
                return InstanceRef(
                    run.chain_name, date.fromisoformat(run.params[outline.date_param]), further
                )
        return None
