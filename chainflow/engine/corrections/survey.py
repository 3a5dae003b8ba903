"""Read from the store the instances that a correction concerns, and how they depend on one another."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.corrections.plan import Candidate, CorrectionGoal, Standing
from chainflow.engine.launch.open import RunRequest
from chainflow.engine.needs import requirements
from chainflow.engine.needs.waivers import waiver_of
from chainflow.engine.runtime.ownership import is_driven
from chainflow.needs.instances import FurtherParams, InstanceRef, further_param_names
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import InstanceRecord, RunRecord
from chainflow.protocols.states import RunState
from chainflow.protocols.wording import (
    Control,
    by_surface,
)
from chainflow.store.queries import instances, run_needs, runs
from chainflow.store.queries.dated_instances import InstanceLookup
from chainflow.store.queries.run_needs import NeedRecord

# One transaction queues them all, and other processes wait for the store meanwhile.
MAX_INSTANCES = 5_000


@dataclass(kw_only=True)
class Stored:
    """This is what the store and the files hold of a candidate."""

    instance: InstanceRecord | None
    last: RunRecord | None
    identity: Mapping[str, str]
    # None if its file is gone or broken.
    chain: Chain | None
    # Set if the caller has said how it is to be run.
    request: RunRequest | None = None
    # It is the one instance that `run` or `restart` has named, so its refusals and unmet needs are the caller's.
    is_root: bool = False
    # For the needs that it went without, and that nothing is going to meet.
    waivers: list[str] = field(default_factory=list)


class Survey:
    """Collects the candidates of one correction, within one transaction."""

    def __init__(self, tx: Connection, resolver: NeedResolver, now: datetime) -> None:
        self._tx, self._resolver, self._now = tx, resolver, now
        self.found: dict[Candidate, Stored] = {}
        self._by_instance: dict[int | InstanceRef, Candidate] = {}
        self._by_date: dict[tuple[str, date], list[Candidate]] = {}
        # The first date of each chain that is to have its first run.
        self._earliest: dict[tuple[str, FurtherParams], date] = {}
        self._needs: dict[tuple[Candidate, bool], list[NeedRecord]] = {}

    def add(
        self,
        ref: InstanceRef,
        instance: InstanceRecord | None,
        goal: CorrectionGoal,
        cause: str | None = None,
        request: RunRequest | None = None,
    ) -> Candidate:
        """Make an instance a candidate, unless it is one already. Raises BadInput past the limit."""
        if known := self._by_instance.get(instance.id if instance else ref):
            return known
        if len(self.found) == MAX_INSTANCES:
            backfill = by_surface(
                command_line="chainflow backfill JOB --from DATE --to DATE",
                page="backfill each from its page",
                http_api="POST /jobs/JOB/backfill",
            )
            raise BadInput(
                f"this correction reaches more than {MAX_INSTANCES:,} instances, which is the limit."
                f" Leave out {Control.DOWNSTREAM} and {Control.UPSTREAM}, and go on chain by chain and span by span:"
                f" {backfill}, with {Control.STALE} for what has become stale."
            )
        last = next(iter(runs.latest(self._tx, instance_id=instance.id)), None) if instance else None
        chain = request.chain if request else self._find_chain(ref.chain)
        standing = self._standing(instance, last, is_named=request is not None)
        candidate = Candidate(
            ref=ref,
            standing=standing,
            goal=goal,
            cause=cause,
            is_stale=bool(instance and instance.stale),
            is_edited=bool(last and chain and not last.started_at and last.digest != chain.digest),
        )
        identity = instance.identity if instance else dict(ref.params)
        self.found[candidate] = Stored(
            instance=instance, last=last, identity=identity, chain=chain, request=request
        )
        self._by_instance[instance.id if instance else ref] = candidate
        self._by_date.setdefault((ref.chain, ref.date), []).append(candidate)
        if instance is None:
            self._earliest[ref.chain, ref.params] = min(
                ref.date, self._earliest.get((ref.chain, ref.params), date.max)
            )
        return candidate

    def add_stored(
        self, instance: InstanceRecord, goal: CorrectionGoal, cause: str | None = None
    ) -> Candidate:
        assert instance.business_date is not None
        chain = self._find_chain(instance.chain_name)
        names = [name for name in (further_param_names(chain) if chain else ()) if name in instance.identity]
        further = tuple((name, instance.identity[name]) for name in names)
        return self.add(
            InstanceRef(instance.chain_name, instance.business_date, further), instance, goal, cause
        )

    def add_upstream(self, *, also_stale: bool) -> None:
        """Add all that the candidates need, directly or not, and that has not succeeded."""
        # A new first date of a chain gives the one that was first a need of the previous, so this goes round again.
        size = 0
        while size < (size := len(self.found)):
            pending = deque(self.found)
            while pending:
                if (candidate := pending.popleft()).is_wanted:
                    pending += self._add_needed(candidate, also_stale)

    def add_downstream(self) -> None:
        """Add all that have used a candidate, directly or not."""
        pending, users = deque(self.found), dict[Candidate, None]()
        while pending:
            above = pending.popleft()
            for instance in run_needs.users_of(
                self._tx, above.ref.chain, above.ref.date, self.found[above].identity
            ):
                is_new = instance.id not in self._by_instance
                users[user := self.add_stored(instance, CorrectionGoal.FOLLOW)] = None
                pending += [user] if is_new else []
        for user in users:
            self._link_used(user)

    def link_needs(self, explain: Callable[[list[NeedRecord]], object]) -> None:
        """Tell each candidate that may run which others it needs, and how the rest of its needs stand."""
        for candidate, stored in self.found.items():
            if not (candidate.is_wanted or candidate.used or candidate.goal is CorrectionGoal.FOLLOW):
                continue
            needs, missing = self._needs_of(candidate), []
            lookup = InstanceLookup(self._tx, [need.needed for need in needs])
            for need in needs:
                current = None if need.problem else lookup.current(need.needed)
                if others := [] if need.problem else list(self._matching(need.needed, candidate)):
                    candidate.needs += others
                elif current and current.outcome == RunState.SUCCEEDED:
                    candidate.stale_need = candidate.stale_need or (need.needed if current.stale else None)
                elif need.waived:
                    stored.waivers.append(waiver_of(need.needed))
                elif not (current and self._is_live(current.last_run_id)):
                    missing.append(need)
            if stored.is_root:
                candidate.needs = []
            elif missing:
                candidate.unmet_need = f"its needs are not met: {explain(missing)}"

    def _add_needed(self, candidate: Candidate, also_stale: bool) -> Iterator[Candidate]:
        needs = [need for need in self._needs_of(candidate) if not need.problem]
        needs = [need for need in needs if not any(self._matching(need.needed, candidate))]
        lookup, cause = InstanceLookup(self._tx, [need.needed for need in needs]), f"{candidate.ref} needs it"
        for need in needs:
            current = lookup.current(need.needed)
            if current and current.outcome == RunState.SUCCEEDED:
                if also_stale and current.stale:
                    yield self.add_stored(current, CorrectionGoal.REFRESH, f"it is stale, and {cause}")
            elif not need.waived:
                yield (
                    self.add_stored(current, CorrectionGoal.SUCCEED, cause)
                    if current
                    else self.add(need.needed, None, CorrectionGoal.SUCCEED, cause)
                )

    def _needs_of(self, candidate: Candidate) -> list[NeedRecord]:
        """Return what a run of the candidate would need. Those that it went without last time are marked as waived."""
        stored, ref = self.found[candidate], candidate.ref
        if stored.chain is None or not (stored.chain.spec.needs and stored.chain.date_param):
            return []
        has_earlier = self._earliest.get((ref.chain, ref.params), date.max) < ref.date
        if (candidate, has_earlier) not in self._needs:
            needs = []
            with suppress(
                KeyError, ValueError
            ):  # Its parameters have been edited since, which opening it reports.
                needs = requirements.resolve(
                    self._tx, self._resolver, stored.chain, ref, None, has_earlier=has_earlier
                )
            last_id = stored.last.id if stored.last else stored.instance and stored.instance.success_run_id
            waived = (
                {need.needed for need in run_needs.of_run(self._tx, last_id) if need.waived}
                if last_id
                else ()
            )
            for need in needs:
                need.waived = need.needed in waived
            self._needs[candidate, has_earlier] = needs
        return self._needs[candidate, has_earlier]

    def _link_used(self, candidate: Candidate) -> None:
        for run_id in self._runs_behind_results(self.found[candidate]):
            for need in run_needs.of_run(self._tx, run_id):
                for other in self._matching(need.needed, candidate) if need.met_by is not None else ():
                    instance = self.found[other].instance
                    is_redone = bool(instance and (instance.success_run_id or 0) > (need.met_by or 0))
                    candidate.used[other] = is_redone or candidate.used.get(other, False)

    def _runs_behind_results(self, stored: Stored) -> Iterator[int]:
        """Yield the instance's success or, while it is unfinished, the runs whose results a restart would keep."""
        if stored.instance and stored.instance.outcome:
            yield stored.instance.success_run_id or 0
            return
        run = stored.last
        while run and stored.instance and run.generation == stored.instance.generation:
            if run.started_at:
                yield run.id
            run = runs.get(self._tx, run.restart_of) if run.restart_of else None

    def _matching(self, needed: InstanceRef, user: Candidate) -> Iterator[Candidate]:
        for each in self._by_date.get((needed.chain, needed.date), ()):
            if each is not user and needed.matches(self.found[each].identity):
                yield each

    def _standing(
        self, instance: InstanceRecord | None, last: RunRecord | None, *, is_named: bool
    ) -> Standing:
        if instance and instance.outcome:
            return Standing.ABANDONED if instance.outcome == instances.ABANDONED else Standing.SUCCEEDED
        if last is None:
            return Standing.NEVER_RUN
        if (
            last.state is RunState.CHAIN_STALLED
        ):  # It may be paused on purpose, so only naming it restarts it.
            return Standing.FAILED if is_named else Standing.STARTED
        if last.ended_at or (last.started_at and last.driver_id and not is_driven(self._tx, last, self._now)):
            return Standing.FAILED
        return Standing.STARTED if last.started_at else Standing.QUEUED

    def _is_live(self, run_id: int | None) -> bool:
        return bool(run_id and (run := runs.get(self._tx, run_id)) and not run.ended_at)

    def _find_chain(self, name: str) -> Chain | None:
        with suppress(BadInput):
            return self._resolver.planner.find_chain(name)
        return None
