"""Plan a correction from the store, and open its runs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.corrections.plan import (
    Action,
    Candidate,
    CorrectionDecision,
    CorrectionGoal,
    Objection,
    Standing,
    decide_all,
)
from chainflow.engine.corrections.requests import request_for
from chainflow.engine.corrections.survey import Stored, Survey
from chainflow.engine.launch.open import PreparedRun, RunRequest, open_run, prepare
from chainflow.engine.needs.explanation import Explainer
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.errors import BadInput, InvalidDefinition, Refused
from chainflow.protocols.records import RunRecord
from chainflow.workspace.files import Workspace


@dataclass
class PlannedInstance:
    """This is one instance of a correction, with what is to become of it."""

    candidate: Candidate
    stored: Stored
    decision: CorrectionDecision
    # Set if a run of it was tried, even one that is refused.
    prepared: PreparedRun | None
    # The run that the correction has opened for it, or sees through.
    run: RunRecord | None = None

    @property
    def instance_id(self) -> int:
        """Return the id of its instance, or 0 while it has none."""
        return self.run.instance_id if self.run else self.stored.instance.id if self.stored.instance else 0


@dataclass(frozen=True, kw_only=True)
class CorrectionPlanner:
    """Turns a survey into the runs to open, within the survey's transaction."""

    tx: Connection
    workspace: Workspace
    resolver: NeedResolver
    now: datetime
    # For the audit trail of the instances that nobody has named.
    user: str
    reason: str
    # How many runs of a named job may be live at once.
    parallel: int = 1
    # Tells whether the reasons may say how a chain stands.
    may_show: Callable[[str], bool] = lambda _chain: True

    def plan(self, survey: Survey, *, only_if_mended: bool = False) -> Iterator[PlannedInstance]:
        """Yield the instances, each after those that it needs. This changes nothing."""
        prepared: dict[Candidate, PreparedRun] = {}

        def check(candidate: Candidate, action: Action) -> Objection | None:
            try:
                request = self._request(candidate, survey.found[candidate], action)
                prepared[candidate] = found = prepare(self.tx, request, self.now)
            except (BadInput, Refused) as error:
                if survey.found[candidate].is_root and candidate.standing is not Standing.QUEUED:
                    raise
                first = error.problems[0] if isinstance(error, InvalidDefinition) else None
                return Objection(f"{first.position}: {first.message}" if first else str(error))
            if found.repeats:
                return Objection(str(found.repeats[0]), repeats_once_step=True)
            return Objection(found.refusal_reasons[0]) if found.refusal_reasons else None

        survey.link_needs(Explainer(self.tx, self.workspace, self.now, self.may_show).of_needs)
        for candidate, decision in decide_all(list(survey.found), check, only_if_mended=only_if_mended):
            stored = survey.found[candidate]
            run = stored.last if decision.action is Action.FINISH else None
            yield PlannedInstance(candidate, stored, decision, prepared.get(candidate), run)

    def _request(self, candidate: Candidate, stored: Stored, action: Action) -> RunRequest:
        request = stored.request or replace(
            request_for(candidate.ref, stored, self.resolver, self.workspace, self.user, self.now),
            reason=self.reason,
        )
        request = replace(
            request,
            again=action is Action.REDO,
            replaces_queued=candidate.goal not in (CorrectionGoal.REDO, CorrectionGoal.RESTART),
            workspace=self.workspace,
            resolver=self.resolver,
        )
        if stored.is_root:
            return request
        parallel = self.parallel if stored.request else _runs_at_once(request.chain, request.job)
        options = request.options._replace(waivers=stored.waivers, parallel=parallel, untimed=True)
        return replace(request, options=options)


def open_runs(tx: Connection, planned: Iterable[PlannedInstance], now: datetime) -> None:
    """Open the runs in the order planned, so that each finds those that it needs unfinished, and waits."""
    for each in planned:
        if each.prepared and each.decision.action.opens_run:
            each.run = open_run(tx, each.prepared, now)


def _runs_at_once(chain: Chain, job: str | None) -> int | None:
    return 1 if job and chain.spec.jobs[job].overlap != "allow" else None
