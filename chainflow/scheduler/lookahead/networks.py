"""Give each expected run its network, from its chain's history and from how far it has come."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from chainflow.deadlines.history import ChainHistory, read_history
from chainflow.deadlines.prediction import RunPredictor
from chainflow.deadlines.status import load_predictor, parallel_limits
from chainflow.deadlines.unstarted import unstarted_run, unstarted_steps
from chainflow.definitions.chain import Chain
from chainflow.planning.expected import Capacity
from chainflow.planning.network import Network
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import StepState
from chainflow.scheduler.lookahead.outlines import OutlineCache
from chainflow.store.queries import definitions
from chainflow.store.queries.lookahead import ChainExtent


@dataclass
class LoadedChains:
    """Holds what one plan has read and worked out, for the next to use again."""

    by_digest: dict[str, Chain] = field(default_factory=dict)
    # By a digest, and the last run that succeeded.
    histories: dict[tuple[str, str | None], ChainHistory] = field(default_factory=dict)
    # For each run that only waits: all that its network was made from, and the network.
    idle: dict[int, tuple[object, Network]] = field(default_factory=dict)


class Networks:
    """Works out the networks for one plan."""

    def __init__(
        self,
        tx: Connection,
        find_chain: Callable[[str], Chain],
        extents: Mapping[str, ChainExtent],
        capacity: Capacity,
        cache: OutlineCache,
        earlier: LoadedChains,
        now: datetime,
    ) -> None:
        self._tx, self._find_chain, self._extents, self._capacity = tx, find_chain, extents, capacity
        self._cache, self._earlier, self._now = cache, earlier, now
        self._pools = zlib.crc32(ascii(sorted(capacity.pools.items())).encode())
        self.loaded = LoadedChains()

    def of_new_run(self, name: str, digest: str, planned: float | None, zone: str) -> Network:
        """Return the network of a run that begins from nothing, on the chain's definition of today."""
        last_success, slots = self._last_success(name), self._slots(None)
        # A history tells the hours of a day apart, but no finer times.
        local = datetime.fromtimestamp(planned or self._now.timestamp(), ZoneInfo(zone))
        hour = local.replace(minute=0, second=0, microsecond=0)

        def work_out() -> Network:
            chain = self._find_chain(name)
            run, limits = (
                unstarted_run(chain, hour),
                parallel_limits(chain, None, self._capacity.pools, slots),
            )
            history = self._history_of(chain)
            return RunPredictor(
                chain, run, unstarted_steps(chain), history, limits, self._now, {}, self._history_of
            ).network

        key = f"{digest} {self._pools} {slots} {last_success} {last_success and hour}"
        return self._cache.get(self._cache.outlines.networks, key, work_out)

    def predictor_of(self, run: RunRecord, driver: str | None) -> RunPredictor:
        chain, slots = self._chain_of(run), self._slots(driver)
        return load_predictor(self._tx, run, chain, self._capacity.pools, self._now, self._history_of, slots)

    def of_run(self, predictor: RunPredictor) -> Network:
        """Return a stored run's network. That of a run which only waits stays the same until something changes."""
        run, steps = predictor.run, predictor.steps
        if predictor.nested or any(_is_timed(predictor.chain, step) for step in steps.values()):
            return predictor.network
        source = run, steps, predictor.limits, self._last_success(run.chain_name)
        earlier = self._earlier.idle.get(run.id)
        self.loaded.idle[run.id] = (
            earlier if earlier and earlier[0] == source else (source, predictor.network)
        )
        return self.loaded.idle[run.id][1]

    def _slots(self, driver: str | None) -> int:
        return self._capacity.slots.get(driver) or max(1, *self._capacity.slots.values())

    def _last_success(self, name: str) -> str | None:
        return self._extents[name].last_success if name in self._extents else None

    def _chain_of(self, run: RunRecord) -> Chain:
        chain = self.loaded.by_digest.get(run.digest) or self._earlier.by_digest.get(run.digest)
        if chain is None:
            with suppress(BadInput):
                chain = self._find_chain(run.chain_name)
            if chain is None or chain.digest != run.digest:
                chain = definitions.pinned(self._tx, run.digest)
        self.loaded.by_digest[run.digest] = chain
        return chain

    def _history_of(self, chain: Chain) -> ChainHistory:
        key = chain.digest, self._last_success(chain.name)
        if key not in self.loaded.histories:
            is_empty = chain.name in self._extents and key[1] is None
            history = ChainHistory([]) if is_empty else self._earlier.histories.get(key)
            self.loaded.histories[key] = history or read_history(self._tx, chain)
        return self.loaded.histories[key]


def _is_timed(chain: Chain, step: StepRecord) -> bool:
    """Tell whether what is left of a step changes as time passes."""
    if step.state is StepState.RUNNING:
        return not chain.steps[step.part_of or step.name].only_waits
    return step.due_at is not None
