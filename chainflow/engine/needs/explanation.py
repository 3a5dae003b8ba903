"""Say what a run waits for: each instance that is missing, how it stands, and the root cause further up."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.needs import requirements, waiting, waivers
from chainflow.engine.runtime.causes import read_causes
from chainflow.engine.runtime.ownership import has_scheduler, is_driven
from chainflow.needs.instances import InstanceRef, instance_ref
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import catalog, firings, instances, jobs, run_needs, runs
from chainflow.store.queries.dated_instances import InstanceLookup
from chainflow.store.queries.run_needs import NeedRecord
from chainflow.workspace.files import Workspace

if TYPE_CHECKING:
    from chainflow.needs.resolver import NeedResolver

# Of one run's missing needs, so many are explained, and so many are followed further up.
MOST_EXPLAINED = 10
# Instances that have never run can lead back for ever, each needing the one before.
_MOST_NEVER_RUN = 400


class WaitCause(NamedTuple):
    """Says how one instance stands."""

    text: str
    # The words of a command that would move it on, after "chainflow".
    remedy: tuple[str, ...] = ()
    # It will succeed, or at least be tried, without anybody's help.
    is_expected: bool = False
    # What it is about, for a page to link to.
    instance: InstanceRef | None = None
    run: int | None = None


class Obstacle(NamedTuple):
    """This is something that a run waits for, with its root cause, which may be the thing itself."""

    own: WaitCause
    root: WaitCause

    def __str__(self) -> str:
        return self.own.text if self.root == self.own else f"{self.own.text}, because {self.root.text}"


class Explanation(NamedTuple):
    """Lists what a run waits for, with that which needs a person first."""

    obstacles: list[Obstacle]
    # How many more there are.
    unlisted: int = 0

    def __str__(self) -> str:
        return "; ".join(self.lines(3))

    def reason_for(self, run: RunRecord) -> str:
        return f"it waits for its {run.waits_for}: {self}"

    def lines(self, most: int = MOST_EXPLAINED) -> list[str]:
        more = self.unlisted + len(self.obstacles[most:])
        return [*map(str, self.obstacles[:most]), *([f"and {more:,} more"] if more else [])]

    @property
    def remedies(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(each.root.remedy for each in self.obstacles if each.root.remedy))


# An instance by its name, a need that could not be resolved, or a run that is ahead in the line.
_Node = InstanceRef | WaitCause | int


class Explainer:
    """Explains waiting runs. It remembers what it has found, so it serves one transaction."""

    def __init__(
        self,
        tx: Connection,
        workspace: Workspace,
        now: datetime,
        may_show: Callable[[str], bool] = lambda _chain: True,
    ) -> None:
        """A need of a chain that fails `may_show` is only named, and not followed."""
        self._tx, self._workspace, self._now, self._may_show = tx, workspace, now, may_show
        self._found: dict[_Node, Obstacle] = {}
        self._never_run = 0

    def of_run(self, run: RunRecord) -> Explanation:
        """Explain a run that has `waits_for` set."""
        if run.waits_for == "needs":
            return self.of_needs(run_needs.of_run(self._tx, run.id))
        if (ahead := waiting.run_ahead_of(self._tx, run)) is None:
            return Explanation([])
        own, root = self._obstacle(ahead.id)
        at_once = run.options.parallel if (run.options.parallel or 1) > 1 else "one"
        rule = (
            "the chain is serial" if run.options.turn == "chain" else f"the job's runs go {at_once} at a time"
        )
        worded = own._replace(text=f"{rule}, and {own.text}")
        return Explanation([Obstacle(worded, worded if root == own else root)])

    def of_needs(self, needs: Sequence[NeedRecord]) -> Explanation:
        missing = self._nodes_of(need for need in needs if need.is_missing)
        obstacles = list(map(self._obstacle, missing[:MOST_EXPLAINED]))
        return Explanation(
            sorted(obstacles, key=lambda each: each.root.is_expected), len(missing[MOST_EXPLAINED:])
        )

    def of_instance(self, instance: InstanceRef) -> Obstacle:
        """Explain an instance that has not succeeded."""
        return self._obstacle(instance if self._may_show(instance.chain) else _only_named(instance))

    def of_firing(self, chain_name: str, params: Mapping[str, str]) -> Explanation:
        """Explain what a firing that has no run would wait for."""
        # Its parameters may be missing, or those of a definition that has since been edited.
        with suppress(BadInput, KeyError, ValueError):
            if (chain := self._workspace.chain_named(chain_name)).spec.needs:
                return self.of_needs(self.needs_of(chain, instance_ref(chain, params)))
        return Explanation([])

    def waivable(self, needs: Iterable[NeedRecord]) -> list[str]:
        """Return the chains of the missing needs that the asker could go without."""
        missing = dict.fromkeys(need.needed.chain for need in needs if need.is_missing)
        return [
            name
            for name in filter(self._may_show, missing)
            if not waivers.holds_approval(name, self._resolver.planner.find_chain)
        ]

    @cached_property
    def _resolver(self) -> "NeedResolver":
        return requirements.stored_resolver(self._tx, self._workspace, self._now)

    def _obstacle(self, first: _Node) -> Obstacle:
        """Follow the needs upwards. A line of dates that each wait for the one before can be too long for recursion."""
        path = {} if first in self._found else {first: self._inspect(first)}
        while path:
            node, (own, above) = next(reversed(path.items()))
            roots = [self._found[each].root for each in above if each in self._found]
            unseen = [each for each in above if each not in self._found and each not in path]
            # One cause that needs a person is enough.
            if unseen and all(root.is_expected for root in roots):
                path[unseen[0]] = self._inspect(unseen[0])
                continue
            roots += [_circle(path[each][0]) for each in above if each in path]
            self._found[node] = Obstacle(own, min(roots, key=lambda root: root.is_expected, default=own))
            del path[node]
        return self._found[first]

    def _inspect(self, node: _Node) -> tuple[WaitCause, list[_Node]]:
        """Return how something stands, and what it waits for in its turn."""
        if isinstance(node, WaitCause):
            return node, []
        if isinstance(node, int):
            run = runs.get(self._tx, node)
            assert run is not None
            day = instances.get(self._tx, run.instance_id).business_date
            cause, above = self._inspect_run(f"{run.chain_name} {day}", run)
            return cause._replace(
                instance=InstanceRef(run.chain_name, day) if day else None, run=run.id
            ), above
        cause, above = self._inspect_instance(node)
        return cause._replace(instance=node), above

    def _inspect_instance(self, node: InstanceRef) -> tuple[WaitCause, list[_Node]]:
        if (instance := InstanceLookup(self._tx, [node]).current(node)) is None:
            return self._inspect_never_run(node)
        run = runs.get(self._tx, instance.last_run_id) if instance.last_run_id else None
        if instance.outcome == RunState.SUCCEEDED:
            return WaitCause(f"{node} succeeded only after the timeout"), []
        if instance.outcome or run is None:
            again = ("restart", str(run.id), "--again") if run else ()
            return WaitCause(f"{node} was abandoned" + (f", run {run.id}" if run else ""), again), []
        name = f"{'the redo of ' if instance.success_run_id is not None else ''}{node}"
        cause, above = self._inspect_run(name, run)
        return cause._replace(run=run.id), above

    def _inspect_run(self, name: str, run: RunRecord) -> tuple[WaitCause, list[_Node]]:
        number = str(run.id)
        if run.waits_for:
            return WaitCause(f"{name} is waiting, run {number}", is_expected=True), list(self._above(run))
        if run.ended_at:
            causes = read_causes(self._tx, run, may_show=self._may_show)
            where = f" at {causes[0][0]}" if causes else "" if run.started_at else " before it started"
            return WaitCause(f"{name} {run.state}{where}, run {number}", ("restart", number)), []
        if run.state is RunState.CHAIN_STALLED:
            return WaitCause(f"{name} is {run.state}, run {number}", ("show", number)), []
        if run.driver_id and not is_driven(self._tx, run, self._now):
            return WaitCause(f"{name} has lost its process, run {number}", ("resume", number)), []
        remedy = () if run.driver_id or has_scheduler(self._tx, self._now) else ("resume", number)
        return WaitCause(f"{name} is {run.state}, run {number}", remedy, is_expected=not remedy), []

    def _nodes_of(self, needs: Iterable[NeedRecord]) -> list[_Node]:
        nodes = (_node_of(n) if self._may_show(n.needed.chain) else _only_named(n.needed) for n in needs)
        return list(dict.fromkeys(nodes))

    def _above(self, run: RunRecord) -> Iterator[_Node]:
        if run.waits_for == "needs":
            yield from self._nodes_of(run_needs.missing(self._tx, run.id, MOST_EXPLAINED))
        elif ahead := waiting.run_ahead_of(self._tx, run):
            yield ahead.id

    def _inspect_never_run(self, instance: InstanceRef) -> tuple[WaitCause, list[_Node]]:
        self._never_run += 1
        try:
            chain = self._resolver.planner.find_chain(instance.chain)
            if cause := self._why_it_will_not_run(chain, instance):
                return cause, []
            needs = self.needs_of(chain, instance) if self._never_run <= _MOST_NEVER_RUN else []
        except BadInput:  # Its file has a report of its own.
            return WaitCause(f"{instance} has not run", ("validate",)), []
        above = self._nodes_of(need for need in needs if need.is_missing)[:MOST_EXPLAINED]
        planned, remedy = self._resolver.planned_time(instance), _run_command(chain, instance)
        if planned and planned > self._now:
            if stopped := self._inactive_job(chain, instance):
                return WaitCause(f"{instance} is planned, but {stopped}", remedy), above
            return WaitCause(
                f"{instance} is planned for {planned:%Y-%m-%d %H:%M %Z}", remedy, is_expected=True
            ), above
        if planned and not above and (held := self._held_firing(chain, instance, planned)):
            return WaitCause(f"{instance} has not started, since {held}", is_expected=True), []
        when = f", though it was planned for {planned:%Y-%m-%d %H:%M %Z}" if planned and not above else ""
        if stopped := self._inactive_job(chain, instance):
            when = f", and {stopped}"
        return WaitCause(f"{instance} has not run{when}", remedy), above

    def _why_it_will_not_run(self, chain: Chain, instance: InstanceRef) -> WaitCause | None:
        planner = self._resolver.planner
        if not catalog.is_enabled(self._tx, "chain", chain.name, default=chain.spec.enabled):
            return WaitCause(
                f"{instance} has not run, and its chain is disabled", ("enable", "chain", chain.name)
            )
        is_known = planner.planned_dates(chain, instance.params) is not None
        if is_known and not planner.planned_instances(chain, instance.date, instance.params):
            return WaitCause(f"{instance} has not run, and no job plans it", _run_command(chain, instance))
        return None

    def _inactive_job(self, chain: Chain, instance: InstanceRef) -> str | None:
        """Say which job does not fire, if none of those that could start the instance does."""
        states = []
        for plan in self._resolver.planner.job_plans(chain, instance.params):
            record = jobs.get(self._tx, plan.name or "")
            state = (
                record.inactive_state if record else "DISABLED" if plan.job and not plan.job.enabled else None
            )
            states.append(state and f"its job {plan.name} is {state}")
        return states[0] if states and all(states) else None

    def _held_firing(self, chain: Chain, instance: InstanceRef, planned: datetime) -> str | None:
        """Say why the instance's firing is still in its job's queue, if it is."""
        for plan in self._resolver.planner.job_plans(chain, instance.params):
            record = jobs.get(self._tx, plan.name or "")
            if record and any(
                firing.planned_at == planned for firing in firings.waiting(self._tx, record.name)
            ):
                return f"its job {record.name} has {record.waiting or 'yet to open its run'}"
        return None

    def needs_of(self, chain: Chain, instance: InstanceRef) -> list[NeedRecord]:
        """Return the needs that a run of an instance would have now. Raises BadInput."""
        return requirements.look_up(
            self._tx, requirements.resolve(self._tx, self._resolver, chain, instance, self._now)
        )


def _node_of(need: NeedRecord) -> _Node:
    if need.problem:
        return WaitCause(
            f"its need of {need.needed.chain} cannot be worked out: {need.problem.rstrip('.')}", ("validate",)
        )
    return need.needed


def _only_named(needed: InstanceRef) -> WaitCause:
    return WaitCause(f"its need of {needed.chain} {needed.date} is not met", is_expected=True)


def _circle(cause: WaitCause) -> WaitCause:
    return WaitCause(f"the needs go in a circle, in which {cause.text}", ("validate",))


def _run_command(chain: Chain, instance: InstanceRef) -> tuple[str, ...]:
    given = {str(chain.date_param): str(instance.date), **dict(instance.params)}
    lacks_values = any(
        param.default is None and name not in given for name, param in chain.spec.params.items()
    )
    target = next(iter(chain.spec.jobs), chain.name) if lacks_values else chain.name
    return "run", target, *(word for name, text in given.items() for word in ("-p", f"{name}={text}"))
