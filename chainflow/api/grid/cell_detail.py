"""Read one cell of the grid: how each instance of a chain and date stands, why, and what would help."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from chainflow.api.context import Context
from chainflow.api.date_span import Day, read_day
from chainflow.api.grid.attention import AMISS, Advisor, Words
from chainflow.api.grid.cells import GridCell, GridInstance, GridState, rank_of
from chainflow.api.grid.delay import Delay, trace_delay
from chainflow.api.grid.read import GridSource, open_grid
from chainflow.api.numbered_pages import PagePosition, take_page
from chainflow.api.runs.related import RelatedInstances, dependents_of, needs_among
from chainflow.api.runs.report import RunSummary, summarise_run
from chainflow.api.runs.state import live_drivers
from chainflow.api.runs.waits import StepWait, waits_of
from chainflow.definitions.chain import Chain
from chainflow.engine.needs.explanation import Obstacle
from chainflow.needs.instances import InstanceRef
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import instances, run_needs, runs
from chainflow.store.queries.dated_instances import DatedInstance, InstanceLookup
from chainflow.store.queries.run_needs import NeedRecord

INSTANCES_PER_PAGE = 10
MOST_RUNS = 20
_SUCCEEDED = (GridState.DONE, GridState.LATE, GridState.STALE)


class InstanceDetail(NamedTuple):
    """Describes one instance of a cell, whether or not it has ever run."""

    instance: InstanceRef
    standing: GridInstance
    # The same sentence as in the grid's list of what is amiss.
    why: str | None
    # The other instance at which that has its root.
    root: InstanceRef | None
    # The steps that wait on the outside, in its own run or in that of the root cause.
    waits: list[StepWait]
    delay: Delay | None
    # The words of commands, after "chainflow", the likeliest to help first.
    remedies: list[Words]
    # The newest first.
    runs: list[RunSummary]
    run_count: int
    needs: RelatedInstances
    dependents: RelatedInstances


class CellDetail(NamedTuple):
    """Holds a cell with a page of its instances, the worst first."""

    chain: str
    cell: GridCell
    # The mistake in a file that keeps the chain's planned dates from being known.
    problem: str | None
    instances: list[InstanceDetail]
    position: PagePosition
    # For a cell with no instance: the command that starts one all the same.
    start: Words
    warning: str | None


def get_cell(context: Context, chain_name: str, day: Day, page: int = 1) -> CellDetail:
    """Raises BadInput if there is no such chain, or if it has no business date."""
    wanted = read_day(day)
    with open_grid(context) as source:
        (row,) = source.rows([source.chain_named(chain_name, wanted)], [wanted])
        (cell,) = row.cells
        worst_first = sorted(cell.instances, key=lambda each: rank_of(each.state))
        shown, position = take_page(worst_first, page, INSTANCES_PER_PAGE)
        reader = _CellReader(source, context, row.chain, wanted)
        details, start = list(map(reader.describe, shown)), reader.run_command({})
        return CellDetail(row.chain, cell, row.problem, details, position, start, source.warning)


class _CellReader:
    def __init__(self, source: GridSource, context: Context, name: str, day: date) -> None:
        self._source, self._tx, self._name, self._day = source, source.tx, name, day
        self._context = context
        self._advisor = Advisor(source.tx, context, source.plans, source.now)
        self._alive = live_drivers(source.tx, source.now)
        self._chain: Chain | None = None
        with suppress(BadInput):  # The row has the problem.
            self._chain = source.plans.chain(name)

    def describe(self, standing: GridInstance) -> InstanceDetail:
        tx, instance = self._tx, InstanceRef(self._name, self._day, tuple(standing.params.items()))
        context, lookup = self._context, InstanceLookup(tx, [instance])
        stored = lookup.current(instance)
        every_run = (run for each in lookup.matching(instance) for run in runs.of_instance(tx, each.id))
        history = sorted(every_run, key=lambda run: run.id)
        obstacle = None if standing.state in _SUCCEEDED else self._advisor.explainer.of_instance(instance)
        why, remedy = (str(obstacle) if obstacle else None), Words()
        if standing.state in AMISS and standing.state is not GridState.LATE:
            why, remedy = self._advisor.explain(standing.state, [instance])
        waits = waits_of(tx, context, obstacle.root.run) if obstacle and obstacle.root.run else []
        needs = self._needs(instance, stored)
        remedies = [remedy, *(wait.remedy for wait in waits)]
        remedies += self._further_remedies(instance, standing.state, obstacle, history, needs)
        return InstanceDetail(
            instance=instance,
            standing=standing,
            why=why,
            root=self._root(instance, stored, obstacle),
            waits=waits,
            delay=trace_delay(tx, context, instance, history) if standing.late else None,
            remedies=list(dict.fromkeys(filter(None, remedies))),
            runs=[summarise_run(tx, context, run, self._alive) for run in history[::-1][:MOST_RUNS]],
            run_count=len(history),
            needs=self._explained(self._with_states(needs_among(context, needs))),
            dependents=self._with_states(dependents_of(tx, context, self._name, self._day, standing.params)),
        )

    def run_command(self, params: dict[str, str]) -> Words:
        """Return the command that runs the chain for this date, with those of these parameters that it has."""
        if self._chain is None:
            return ()
        given = {**params, str(self._chain.date_param): str(self._day)}
        texts = (f"{name}={given[name]}" for name in self._chain.spec.params if name in given)
        return "run", self._name, *(word for text in texts for word in ("-p", text))

    def _needs(self, instance: InstanceRef, stored: DatedInstance | None) -> list[NeedRecord]:
        """Return the needs that its latest run recorded or, if it has had none, those that one would have."""
        if stored and (run_id := stored.last_run_id or stored.success_run_id):
            return run_needs.of_run(self._tx, run_id)
        with suppress(BadInput):
            if self._chain and self._chain.spec.needs:
                return self._advisor.explainer.needs_of(self._chain, instance)
        return []

    def _root(
        self, instance: InstanceRef, stored: DatedInstance | None, obstacle: Obstacle | None
    ) -> InstanceRef | None:
        root = obstacle.root.instance if obstacle else None
        if stored and stored.stale and stored.is_stale:
            origin = instances.get(self._tx, stored.stale.origin)
            root = InstanceRef(origin.chain_name, origin.business_date) if origin.business_date else None
        return root if root and root != instance and self._context.permissions.sees(root.chain) else None

    def _further_remedies(
        self,
        instance: InstanceRef,
        state: GridState,
        obstacle: Obstacle | None,
        history: list[RunRecord],
        needs: list[NeedRecord],
    ) -> Iterator[Words]:
        last = history[-1] if history else None
        if obstacle is None:
            if command := self.run_command(last.params if last else dict(instance.params)):
                yield *command, "--again", "--downstream"
            return
        if not obstacle.root.is_expected:
            yield obstacle.root.remedy
        yield obstacle.own.remedy
        if last is None and state is not GridState.UPCOMING:
            yield self._advisor.backfill([instance])
        if last and last.waits_for and (waivable := self._advisor.explainer.waivable(needs)):
            yield "alter", str(last.id), "--waive", waivable[0], "--reason", "TEXT"

    def _with_states(self, related: RelatedInstances) -> RelatedInstances:
        states = self._source.states([each.instance for each in related.shown])
        return related._replace(
            shown=[each._replace(state=states.get(each.instance)) for each in related.shown]
        )

    def _explained(self, needs: RelatedInstances) -> RelatedInstances:
        """Follow each need that is missing up to its root cause, since each may have another."""
        explain = self._advisor.explainer.of_instance
        return needs._replace(
            shown=[
                each._replace(why=each.why or str(explain(each.instance)))
                if each.is_missing and each.state not in _SUCCEEDED
                else each
                for each in needs.shown
            ]
        )
