"""Redo the stale instances of the chains that say `on_stale: rerun`."""

import logging
from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import Connection

from chainflow.engine.corrections.correction import CorrectionPlanner, PlannedInstance, open_runs
from chainflow.engine.corrections.plan import Action, CorrectionGoal
from chainflow.engine.corrections.survey import Survey
from chainflow.engine.runtime.clock import Periodic
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.records import InstanceRecord
from chainflow.scheduler.action_queue import SchedulerAction
from chainflow.scheduler.tick import SchedulerTick
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot
from chainflow.store.queries import dated_instances

logger = logging.getLogger("chainflow.scheduler")

# One transaction looks at so many, which keeps the scheduler from its other work for a second or so.
MOST_AT_ONCE = 200
# What is refused, as while its chain is disabled, is tried again this often.
RETRY_INTERVAL = timedelta(minutes=1)


class StaleReruns:
    """Plans a correction whenever a success has changed what is stale. Make a new one after an edit."""

    def __init__(self, snapshot: WorkspaceSnapshot, resolver: NeedResolver) -> None:
        self._workspace, self._resolver = snapshot.workspace, resolver
        self._chains = [
            name
            for name, chain in snapshot.active.items()
            if chain.spec.on_stale == "rerun" and not snapshot.obstacle(name)
        ]
        # The last change that a pass has begun after, and how far that pass has come unless it is over.
        self._seen: str | None = None
        self._reached: InstanceRecord | None = None
        self._retry = Periodic(RETRY_INTERVAL)
        # The instances that have executed a `once` step, so that there is no point in asking again.
        self._protected: set[int] = set()
        # What the log has been told of each instance that is not redone.
        self._logged: dict[int, Action] = {}

    def poll(self, tx: Connection, now: datetime) -> Iterator[SchedulerAction]:
        change = dated_instances.last_stale_change(tx) if self._chains else None
        if self._reached or (change and (change != self._seen or self._retry.is_due(now))):
            yield SchedulerAction("the redo of what is stale", self._queue_next)

    def _queue_next(self, tick: SchedulerTick) -> None:
        """Go on through the stale instances by date. Those that stay stale keep no later one from its turn."""
        tx, now = tick.tx, tick.now
        if self._reached is None:
            self._seen = dated_instances.last_stale_change(tx)
            self._retry.mark_done(now)
        stale = dated_instances.stale_after(tx, self._chains, self._reached, MOST_AT_ONCE)
        self._reached = stale[-1] if len(stale) == MOST_AT_ONCE else None
        survey = Survey(tx, self._resolver, now)
        for instance in stale:
            if instance.id not in self._protected:
                survey.add_stored(instance, CorrectionGoal.REFRESH)
        planner = CorrectionPlanner(
            tx=tx,
            workspace=self._workspace,
            resolver=self._resolver,
            now=now,
            user="scheduler",
            reason="on_stale: rerun",
        )
        redone = list(filter(self._is_redone, planner.plan(survey, only_if_mended=True)))
        open_runs(tx, redone, now)
        tick.opened += [each.run for each in redone if each.run]
        for each in redone:
            self._logged.pop(each.instance_id, None)
            logger.info("%s is stale, and is redone", each.candidate.ref)
            for warning in each.prepared.warnings if each.prepared else ():
                logger.warning("%s: %s", each.candidate.ref, warning)

    def _is_redone(self, planned: PlannedInstance) -> bool:
        """Tell whether the instance is to be redone, and log why not unless that has been said."""
        if planned.decision.action.opens_run:
            return True
        if planned.prepared and planned.prepared.repeats:
            self._protected.add(planned.instance_id)
        if self._logged.get(planned.instance_id) != planned.decision.action:
            self._logged[planned.instance_id] = planned.decision.action
            logger.warning("%s stays stale: %s", planned.candidate.ref, planned.decision.reason)
        return False
