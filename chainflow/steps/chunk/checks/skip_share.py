"""Hold a load to a `skip_limit` that is a share of its items: exactly at its end, and by an estimate before."""

from collections.abc import Sequence

from chainflow.definitions.skip_share import SkipShare
from chainflow.steps.chunk.checkpoints.repository import Checkpoint, CheckpointRepository, Reject
from chainflow.steps.chunk.checks.failure import load_failure
from chainflow.steps.chunk.items import InputChunk
from chainflow.steps.chunk.options import ChunkOptions

# A load is given up early only if it would exceed its share even with this many times the estimated items.
_MARGIN = 2
# And never with fewer bad items than these, for one input of known size and for any other.
_FEWEST, _FEWEST_IN_DOUBT = 1000, 10_000
_SHOWN = 20


class SkipShareCheck:
    """Judges each chunk before it commits. The end of a partitioned step is judged by the driver, which sees it."""

    def __init__(
        self, share: SkipShare, work: ChunkOptions, checkpoints: CheckpointRepository, parts: int
    ) -> None:
        self._share, self._work, self._checkpoints, self._parts = share, work, checkpoints, parts

    def check(
        self, chunk: InputChunk, rejects: Sequence[Reject], committed: Checkpoint, new: Checkpoint
    ) -> None:
        """Raise StepFailed if the load has too many bad items with this chunk, whose checkpoint is `new`."""
        if new.is_final and not self._parts:
            problem = self._share.excess(new.skip, new.read)
        else:
            problem = self._foreseen_excess(chunk, new) if rejects else None
        if not problem:
            return
        for reject in rejects[:_SHOWN]:
            print(f"bad in this chunk, which is not committed: {reject.origin}: {reject.reason}")
        if rejects:
            problem += f" One is {rejects[0].origin}: {rejects[0].reason.rstrip('.')}."
        advice = "Mend them or raise the limit, and restart."
        if committed.skip:
            advice = (
                f"The {committed.skip:,} skipped so far stay skipped. To go on, raise the limit and restart."
            )
        raise load_failure(problem, advice, self._work, committed)

    def _foreseen_excess(self, chunk: InputChunk, new: Checkpoint) -> str | None:
        is_sized = bool(chunk.total and chunk.done)
        skipped, read = new.skip, new.read
        items = read * (chunk.total or 0) // chunk.done if is_sized else read
        if self._parts and self._checkpoints.skipped_in_all_parts() > _FEWEST_IN_DOUBT:
            begun = self._checkpoints.of_all_parts()
            skipped, read = sum(part.skip for part in begun), sum(part.read for part in begun)
            items = max(items, read // len(begun)) * self._parts
        fewest = _FEWEST if is_sized and not self._parts else _FEWEST_IN_DOUBT
        if skipped <= max(fewest, self._share.allowance(_MARGIN * max(items, read))):
            return None
        return f"{skipped:,} of the first {read:,} items are bad, far more than the skip_limit of {self._share} allows."
