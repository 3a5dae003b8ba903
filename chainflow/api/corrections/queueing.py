"""Work out the correction that somebody has asked for, and show it or queue it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.corrections.report import Correction, describe_instance, grouped_warnings
from chainflow.api.runs.warnings import stall_warning
from chainflow.definitions.chain import Chain
from chainflow.definitions.needs import business_date_advice
from chainflow.definitions.params import bind, written
from chainflow.engine.corrections.correction import CorrectionPlanner, PlannedInstance, open_runs
from chainflow.engine.corrections.plan import Action, Candidate, CorrectionGoal
from chainflow.engine.corrections.survey import Survey
from chainflow.engine.launch.guards import start_mark
from chainflow.engine.launch.open import RunRequest, instance_for
from chainflow.engine.launch.verdict_cache import CachedVerdict, cached_verdict
from chainflow.engine.needs import requirements
from chainflow.needs.instances import instance_ref
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.guards import check_guard, mark
from chainflow.protocols.records import InstanceRecord
from chainflow.protocols.states import RunState
from chainflow.scheduler.catalog_sync import sync_chain
from chainflow.store.database import Store
from chainflow.store.queries import runs

_SHARE_OF_LEASE = 0.6


@dataclass(frozen=True, kw_only=True)
class CorrectionRequest:
    """Names some instances of one chain, and says how far to go from them."""

    requests: Sequence[RunRequest]
    reason: str | None = None
    # It names one instance as `run` and `restart` do, with the same refusals. Otherwise it is a backfill.
    is_single: bool = False
    again: bool = False
    stale: bool = False
    upstream: bool = False
    downstream: bool = False
    # How many runs of the named job may be live at once.
    parallel: int = 1
    guard: str | None = None


# It sees the instances once their runs are open, and may still refuse the whole correction.
BeforeCommit = Callable[[Connection, list[PlannedInstance], Correction, datetime], None]


def plan_correction(context: Context, store: Store, asked: CorrectionRequest) -> Correction:
    """Work out what `queue_correction` would do, and open no run. Raises BadInput or Refused."""
    verdicts = {chain: cached_verdict(store, chain) for chain in _date_instances(context, store, asked)}
    with store.read() as tx:
        planned, named = _plan(tx, context, asked, utc_now())
        return replace(_describe(tx, planned, named, verdicts), guard=_mark_of(tx, planned))


def queue_correction(
    context: Context, store: Store, asked: CorrectionRequest, before_commit: BeforeCommit | None = None
) -> Correction:
    """Open all the runs in one transaction, or none of them. Raises BadInput or Refused."""
    verdicts = {chain: cached_verdict(store, chain) for chain in _date_instances(context, store, asked)}
    with store.write() as tx:
        began = time.monotonic()
        planned, named = _plan(tx, context, asked, now := utc_now())
        if asked.guard is not None:
            check_guard(asked.guard, [_mark_of(tx, planned)], "the plan")
        for chain in _chains_to_run(planned, verdicts):
            sync_chain(tx, context.workspace, chain, verdicts[chain], now)
        lease = context.workspace.settings.spec.lease
        is_in_the_way = store.is_shared and runs.owners(tx)
        open_runs(tx, _within_lease(planned, began, lease) if is_in_the_way else planned, now)
        correction = _describe(tx, planned, named, verdicts)
        if before_commit:
            before_commit(tx, planned, correction, now)
    return correction


def _chains_to_run(planned: list[PlannedInstance], chains: Iterable[Chain]) -> list[Chain]:
    opening = {each.stored.chain for each in planned if each.decision.action.opens_run}
    return [chain for chain in chains if chain in opening]


def _mark_of(tx: Connection, planned: list[PlannedInstance]) -> str:
    """Mark the runs that would be opened. One that is only seen through may get on meanwhile."""
    opening = (each for each in planned if each.decision.action.opens_run)
    return mark(
        sorted((str(each.candidate.ref), start_mark(tx, each.prepared)) for each in opening if each.prepared)
    )


def _within_lease(
    planned: list[PlannedInstance], began: float, lease: timedelta
) -> Iterator[PlannedInstance]:
    """Give up before others' steps are killed, as they are if their drivers cannot renew their leases meanwhile."""
    for each in planned:
        if time.monotonic() - began > _SHARE_OF_LEASE * lease.total_seconds():
            raise Refused(
                f"queueing {len(planned):,} instances would lock the store for longer than the lease of the runs"
                " that are live, so nothing was done. Try again when none is, or correct a shorter span."
            )
        yield each


def _date_instances(context: Context, store: Store, asked: CorrectionRequest) -> list[Chain]:
    """Date the instances of the chains concerned, and return those chains. One too large is refused without a lock."""
    chain = asked.requests[0].chain
    if chain.date_param is None:
        raise BadInput(
            f"{chain.name} has no business date, so nothing needs it, and it is never stale."
            f" Leave that option out. Or, to give it one: {business_date_advice(chain.spec.params)}"
        )
    with store.write() as tx:
        resolver = requirements.stored_resolver(tx, context.workspace, utc_now())
        requirements.update_dates(tx, resolver, chain)
    with store.read() as tx:
        survey, _ = _survey(tx, context, resolver, asked, utc_now())
    chains = list(dict.fromkeys(stored.chain for stored in survey.found.values() if stored.chain))
    with store.write() as tx:
        for each in chains:
            requirements.update_dates(tx, resolver, each)
    return chains


def _plan(
    tx: Connection, context: Context, asked: CorrectionRequest, now: datetime
) -> tuple[list[PlannedInstance], list[Candidate | None]]:
    resolver = requirements.stored_resolver(tx, context.workspace, now)
    survey, named = _survey(tx, context, resolver, asked, now)
    cause = (
        f"correction of {named[0].ref}"
        if asked.is_single and named[0]
        else f"backfill of {asked.requests[0].job}"
    )
    planner = CorrectionPlanner(
        tx=tx,
        workspace=context.workspace,
        resolver=resolver,
        now=now,
        user=context.user,
        reason=": ".join(filter(None, [cause, asked.reason])),
        parallel=asked.parallel,
        may_show=context.permissions.sees,
    )
    return list(planner.plan(survey)), named


def _survey(
    tx: Connection, context: Context, resolver: NeedResolver, asked: CorrectionRequest, now: datetime
) -> tuple[Survey, list[Candidate | None]]:
    survey, named = Survey(tx, resolver, now), list[Candidate | None]()
    for request in asked.requests:
        _, instance = instance_for(tx, request)
        if (goal := _goal(asked, request, instance)) is None:
            named.append(None)
            continue
        params = bind(request.chain.spec.params, request.given, request.planned)
        ref = instance_ref(request.chain, {name: written(value) for name, value in params.items()})
        cause = "it is stale" if goal is CorrectionGoal.REFRESH else None
        named.append(candidate := survey.add(ref, instance, goal, cause, request))
        survey.found[candidate].is_root = asked.is_single
    if asked.upstream:
        survey.add_upstream(also_stale=asked.stale)
    if asked.downstream:
        survey.add_downstream()
    context.permissions.check_action(candidate.ref.chain for candidate in survey.found)
    for chain in {stored.chain for stored in survey.found.values() if stored.chain}:
        context.permissions.check_start(chain)
    return survey, named


def _goal(
    asked: CorrectionRequest, request: RunRequest, instance: InstanceRecord | None
) -> CorrectionGoal | None:
    if asked.stale:
        return (
            CorrectionGoal.REFRESH
            if instance and (instance.stale or instance.outcome == RunState.SUCCEEDED)
            else None
        )
    if request.again or (asked.again and instance and instance.outcome):
        return CorrectionGoal.REDO
    return (
        CorrectionGoal.RESTART
        if request.overrides.paths or request.start_at or request.waive
        else CorrectionGoal.SUCCEED
    )


def _describe(
    tx: Connection,
    planned: list[PlannedInstance],
    named: list[Candidate | None],
    verdicts: Mapping[Chain, CachedVerdict],
) -> Correction:
    """Describe the instances, leaving out those that were only passed through on the way down."""
    shown = [
        each
        for each in planned
        if each.candidate.goal is not CorrectionGoal.FOLLOW or each.decision.action is not Action.SKIP
    ]
    reports = {each.candidate: describe_instance(tx, each) for each in shown}
    # Those of a single named run are among its own.
    warnings = grouped_warnings(reports[each.candidate] for each in shown if not each.stored.is_root)
    stalls = (stall_warning(chain, verdicts[chain]) for chain in _chains_to_run(planned, verdicts))
    return Correction(
        list(reports.values()),
        [reports[each] if each else None for each in named],
        warnings=[*warnings, *filter(None, stalls)],
    )
