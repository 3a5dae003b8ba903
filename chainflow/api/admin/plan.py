"""Lay out the runs that are live or to come: when each will start and finish, and how late it can afford to be."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from chainflow.api.catalog import load_changed_files
from chainflow.api.context import Context
from chainflow.api.lookahead import look_ahead
from chainflow.api.selection import EVERY_CHAIN, Selection
from chainflow.api.serialize import Hidden, Key
from chainflow.deadlines.finish import as_moment, unknown_steps
from chainflow.needs.components import strong_components
from chainflow.planning.expected import ExpectedRun
from chainflow.planning.network import WHOLE_RUN, HoldKind
from chainflow.planning.plan import PlanModel
from chainflow.protocols.environment import SCHEDULER_SLOTS, utc_now
from chainflow.protocols.errors import BadInput, counted, listing, suggest
from chainflow.protocols.formats import read_date, read_duration, write_duration
from chainflow.protocols.states import RunState
from chainflow.scheduler.lookahead.planner import HORIZON, Lookahead, PlanScope
from chainflow.store.queries import catalog, lookahead

# Of each chain's runs that have no step at work.
MOST_IDLE_RUNS = 1000
_YEARS = range(1900, 3000)


class PlanEntry(NamedTuple):
    """Gives the figures of one run. What is unknown is None, and `basis` then says why."""

    chain: str
    date: date | None
    start: datetime | None
    finish: datetime | None
    latest_start: datetime | None
    deadline: datetime | None
    slack: Annotated[timedelta | None, Key("slack_seconds")]
    critical: bool
    basis: str
    run: Hidden[int | None] = None
    state: Hidden[str] = ""
    # Its further identifying parameters.
    params: Hidden[str] = ""
    planned: Hidden[datetime | None] = None
    # A deadline at or below it is going to be missed, even if nothing holds it up from now on.
    is_late: Hidden[bool] = False
    misses_deadline: Hidden[bool] = False
    # The words of a command that would move it on.
    remedy: Hidden[tuple[str, ...]] = ()


class WorkspacePlan(NamedTuple):
    """Holds a plan, in the order of its starts. Its times are in the workspace's zone."""

    runs: list[PlanEntry]
    at: Hidden[datetime]
    date: Hidden[date | None]
    # The names of the runs on each critical path, the tightest first.
    critical_paths: Hidden[list[list[str]]]
    warnings: Hidden[list[str]]


def get_plan(
    context: Context,
    day: str | date | None = None,
    delays: Mapping[str, str | timedelta] | None = None,
    selection: Selection = EVERY_CHAIN,
) -> WorkspacePlan:
    """Plan one business date or, by default, all that is live or planned within 24 hours. Raises BadInput.

    `selection` limits only what is listed. The other chains still take their slots, and are waited for.
    """
    wanted, spans = _read_day(day), {name: _read_delay(name, span) for name, span in (delays or {}).items()}
    with context.open_store() as store:
        warning, zone = load_changed_files(store, context.folder), context.workspace.zone()
        with store.read() as tx:
            now, scope = utc_now(), PlanScope(day=wanted, most_idle=MOST_IDLE_RUNS)
            found = look_ahead(tx, context.permissions, context.workspace, scope, now)
            listed = [run for run in _listed(found.plan, wanted, zone) if not run.is_hidden]
            delayed = _put_off(tx, context, found.plan, listed, spans)
            done = list(_succeeded(tx, found, zone))
            if selection:
                chains = selection.among(context.permissions.seen(catalog.attributions(tx)))
                listed = [run for run in listed if run.chain in chains]
                done = [each for each in done if each.chain in chains]
    paths = [[run for run in path if not run.is_hidden] for path in found.plan.critical_paths(listed)]
    entries = _Entries(found, zone, {run for path in paths for run in path}, delayed)
    return WorkspacePlan(
        runs=sorted([*done, *map(entries.of, listed)], key=lambda each: _order(each, now)),
        at=now.astimezone(zone),
        date=wanted,
        critical_paths=[list(map(str, path)) for path in paths],
        warnings=[*filter(None, [warning]), *_warnings(found, listed)],
    )


def _read_day(given: str | date | None) -> date | None:
    try:
        day = (
            None
            if given is None
            else read_date(str(given.date() if isinstance(given, datetime) else given)[:60])
        )
    except ValueError as error:
        raise BadInput(f"date: {error}") from None
    if day and day.year not in _YEARS:
        raise BadInput(f"date: {day} is not in the years {_YEARS[0]} to {_YEARS[-1]}.")
    return day


def _read_delay(name: str, given: str | timedelta) -> float:
    try:
        text = f"{given.total_seconds():f}" if isinstance(given, timedelta) else str(given)[:60]
        return read_duration(text).total_seconds()
    except ValueError as error:
        raise BadInput(f"the delay of {name}: {error}") from None


def _listed(plan: PlanModel, day: date | None, zone: ZoneInfo) -> list[ExpectedRun]:
    """Return the runs that were asked about. The plan has others, whose slots or deadlines bear on these."""
    if day:
        return [
            run
            for run in plan.runs
            if (run.date or datetime.fromtimestamp(run.planned or 0, zone).date()) == day
        ]
    until = plan.now + HORIZON.total_seconds()
    near = (run for run in plan.runs if run.run_id or (run.planned or 0) <= until)
    return [run for group in strong_components(near, lambda run: run.needs) for run in group]


def _put_off(
    tx: Connection, context: Context, plan: PlanModel, listed: list[ExpectedRun], spans: Mapping[str, float]
) -> dict[ExpectedRun, float]:
    delayed: dict[ExpectedRun, float] = {}
    others = [run for run in plan.runs if not run.is_hidden]
    for name, seconds in spans.items():
        found = [run for run in listed if run.chain.casefold() == name.strip().casefold()]
        if not (found := found or [run for run in others if run.chain.casefold() == name.strip().casefold()]):
            if name.strip().casefold() in map(
                str.casefold, context.permissions.seen(catalog.chain_files(tx))
            ):
                raise BadInput(
                    f"{name} has no run in this plan that is still to finish, so there is none to delay."
                )
            raise BadInput(
                f"there is no chain '{name}'. {suggest(name, {run.chain for run in listed}, 'chains in this plan')}"
            )
        if found[0] in delayed:
            raise BadInput(f"{name} is given two delays. Leave one out.")
        for run in found:
            run.put_off(seconds)
            delayed[run] = seconds
    return delayed


class _Entries:
    def __init__(
        self,
        found: Lookahead,
        zone: ZoneInfo,
        critical: set[ExpectedRun],
        delayed: Mapping[ExpectedRun, float],
    ) -> None:
        self._plan, self._zone, self._critical, self._delayed = found.plan, zone, critical, delayed

    def of(self, run: ExpectedRun) -> PlanEntry:
        plan, slack, cause = self._plan, self._plan.slack(run), self._plan.root_cause(run)
        return PlanEntry(
            chain=run.chain,
            date=run.date,
            start=self._local(plan.start(run)),
            finish=self._local(plan.finish(run)),
            latest_start=self._local(plan.latest_start(run)),
            deadline=self._local(run.deadlines.get(WHOLE_RUN) or min(run.deadlines.values(), default=None)),
            slack=None
            if slack is None
            else as_moment(plan.now + slack, plan.now) - as_moment(plan.now, plan.now),
            critical=run in self._critical,
            basis="; ".join(self._basis(run)),
            run=run.run_id,
            state=run.state,
            params=_written(run.instance.params if run.instance else ()),
            planned=self._local(run.planned),
            is_late=run in plan.latest and plan.overruns(run, plan.latest[run].ends),
            misses_deadline=plan.overruns(run, run.deadlines),
            remedy=cause.hold.remedy if cause and cause.run is run else (),
        )

    def _basis(self, run: ExpectedRun) -> Iterator[str]:
        network, cause, latest = run.network, self._plan.root_cause(run), self._plan.latest.get(run)
        is_own_duration = cause and cause.run is run and cause.hold.kind is HoldKind.UNKNOWN_DURATION
        if is_own_duration and (steps := unknown_steps(run)):
            yield f"unknown: no duration is known for {listing(steps, 3)}"
        elif cause:
            yield f"unknown: {cause.describe(run)}"
        else:
            history = f"history of {counted(network.runs, 'run')}" if network.runs else "history"
            yield (
                " and ".join(history if each == "history" else each for each in network.sources)
                or "no step takes time"
            )
        if latest and latest.unknown and latest.unknown is not run:
            yield f"no latest start, since the duration of {latest.unknown} is unknown"
        if run in self._delayed:
            yield f"delayed by {write_duration(timedelta(seconds=self._delayed[run]))}"

    def _local(self, seconds: float | None) -> datetime | None:
        return None if seconds is None else as_moment(seconds, self._plan.now).astimezone(self._zone)


def _succeeded(tx: Connection, found: Lookahead, zone: ZoneInfo) -> Iterator[PlanEntry]:
    run_ids = [each.success_run_id for each in found.succeeded if each.success_run_id]
    runs, deadlines = (
        {run.id: run for run in lookahead.runs_with_ids(tx, run_ids)},
        lookahead.deadlines_of(tx, run_ids),
    )
    for instance in found.succeeded:
        run = runs.get(instance.success_run_id or 0)
        due = next(
            (each.due_at for each in deadlines.get(instance.success_run_id, ()) if not each.step_name), None
        )
        moments = (run.started_at, run.ended_at, due) if run else (None, None, due)
        start, finish, deadline = (each.astimezone(zone) if each else None for each in moments)
        slack = due - run.ended_at if due and run and run.ended_at else None
        is_late = slack is not None and slack < timedelta()
        yield PlanEntry(
            *(instance.chain_name, instance.business_date, start, finish, None, deadline, slack, False),
            basis="actual" if run else "unknown: it has succeeded, and its run has been purged",
            run=run.id if run else None,
            state=RunState.SUCCEEDED.value,
            params=_written(
                each for each in instance.identity.items() if each[1] != str(instance.business_date)
            ),
            is_late=is_late,
            misses_deadline=is_late,
        )


def _written(params: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{name}={text}" for name, text in params)


def _order(entry: PlanEntry, now: datetime) -> tuple[float, float, str]:
    start = entry.start or entry.planned or now
    last = entry.finish or entry.latest_start or entry.deadline or start
    return start.timestamp(), last.timestamp(), entry.chain


def _warnings(found: Lookahead, listed: list[ExpectedRun]) -> Iterator[str]:
    if not found.has_scheduler and any(not run.driver for run in listed):
        yield f"no scheduler is running. The plan supposes that one is started now, with {SCHEDULER_SLOTS} slots."
    if found.runs_left_out:
        chains = listing([f"{number:,} of {chain}" for chain, number in found.runs_left_out.items()], 3)
        yield f"too many runs wait for all to be planned. The plan leaves out {chains}."
    if found.jobs_cut_short:
        yield f"some jobs fire too often for all their firings to be planned: {listing(sorted(found.jobs_cut_short))}."
