"""Hold the runs of serial chains that wait for an earlier instance, at a cost that does not grow with their number."""

from bisect import insort

from chainflow.engine.launch import serial
from chainflow.engine.state.run import LiveRun


class BlockedRuns:
    """Keeps each chain's blocked runs in the order in which they are to begin."""

    def __init__(self) -> None:
        self._by_chain: dict[str, list[LiveRun]] = {}
        # The one that was checked longest ago comes first.
        self._in_turn: dict[LiveRun, None] = {}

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

    def next_to_check(self) -> list[LiveRun]:
        """Return the first run of each chain, which alone can begin, and one other, whose reason may be out of date."""
        if not self._in_turn:
            return []
        other = next(iter(self._in_turn))
        self._in_turn[other] = self._in_turn.pop(other)
        return list(dict.fromkeys([*(queue[0] for queue in self._by_chain.values()), other]))
