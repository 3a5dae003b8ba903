"""Hold the runs of serial chains that wait for an earlier instance, at a cost that does not grow with their number."""

from bisect import insort
from itertools import count, islice
from typing import Any, TypeVar

from chainflow.engine.launch import serial
from chainflow.engine.state.run import LiveRun

_Key = TypeVar("_Key")
# Each check costs about a millisecond, and a driver polls four times a second.
_CHAINS_IN_A_POLL = 2
_POLLS_FOR_A_REASON = 4


class BlockedRuns:
    """Keeps each chain's blocked runs in the order in which they are to begin."""

    def __init__(self) -> None:
        # In both, the one that was checked longest ago comes first.
        self._by_chain: dict[str, list[LiveRun]] = {}
        self._in_turn: dict[LiveRun, None] = {}
        self._changed_chains: set[str] = set()
        self._polls = count()

    def __contains__(self, run: LiveRun) -> bool:
        return run in self._in_turn

    def add(self, run: LiveRun) -> None:
        self._in_turn[run] = None
        queue = self._by_chain.setdefault(run.record.chain_name, [])
        insort(queue, run, key=lambda each: serial.position(each.record))

    def discard(self, run: LiveRun) -> None:
        if run in self._in_turn:
            del self._in_turn[run]
            queue = self._by_chain[run.record.chain_name]
            queue.remove(run)
            if not queue:
                del self._by_chain[run.record.chain_name]

    def on_run_gone(self, run: LiveRun) -> None:
        """Have the next poll check the run's chain out of turn."""
        self.discard(run)
        if run.record.chain_name in self._by_chain:
            self._changed_chains.add(run.record.chain_name)

    def next_to_check(self) -> list[LiveRun]:
        """Return the first runs of a few chains, which alone can begin, and at times one whose reason may be stale."""
        if not self._in_turn:
            return []
        chains = [*self._changed_chains & self._by_chain.keys(), *_rotate(self._by_chain, _CHAINS_IN_A_POLL)]
        self._changed_chains.clear()
        others = [] if next(self._polls) % _POLLS_FOR_A_REASON else _rotate(self._in_turn, 1)
        return list(dict.fromkeys([*(self._by_chain[name][0] for name in chains), *others]))


def _rotate(entries: dict[_Key, Any], most: int) -> list[_Key]:
    """Move the first entries to the end, and return their keys."""
    keys = list(islice(entries, most))
    for key in keys:
        entries[key] = entries.pop(key)
    return keys
