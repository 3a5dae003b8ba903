"""Read a chunk, process it, write it and commit it with its checkpoint, until the input ends."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from chainflow.protocols.errors import counted
from chainflow.steps.chunk.batch import Batch, Items, Reader, Writer
from chainflow.steps.chunk.ledger import Checkpoint, Ledger
from chainflow.steps.chunk.retries import Retries
from chainflow.steps.chunk.shaping import Shaper
from chainflow.steps.chunk.skips import Skips
from chainflow.steps.chunk.values import Notation
from chainflow.steps.context import StepContext


@dataclass(kw_only=True)
class Loop:
    reader: Reader
    notation: Notation
    shaper: Shaper
    process: Callable[[Any], Any] | None
    writer: Writer
    # Whether a failed chunk leaves no trace of its writes. Not so with a user's writer.
    can_undo: bool
    ledger: Ledger
    checkpoint: Checkpoint
    before_writing: Callable[[Batch], None]
    size: int
    retries: Retries
    new_skips: Callable[[int], Skips]
    context: StepContext

    def run(self) -> None:
        """Until the end or a stop. The checkpoint tells which."""
        self.notation.assumed_mark = self.checkpoint.assumed_mark
        self._publish()
        if not self.checkpoint.is_final:
            self.retries.of(self._reopen)
        self.retries.has_connected = True
        while not self.checkpoint.is_final:
            if self.context.stop_requested:
                return
            batch = self._read()
            self._load(batch)
            self._publish()
            self.context.progress(batch.done, batch.total)
        self.writer.finish(self.checkpoint.output)

    def _publish(self) -> None:
        for name, value in self.checkpoint.counters.items():
            self.context.counters[name] = value

    def _reopen(self) -> None:
        self.reader.close()
        self.reader.open(self.checkpoint.input)

    def _read(self) -> Batch:
        def again() -> Batch:
            self._reopen()
            return self.reader.read(self.size)

        return self.retries.of(partial(self.reader.read, self.size), again)

    def _load(self, batch: Batch) -> None:
        skips = self.new_skips(self.checkpoint.skip)
        for origin, error in batch.unreadable:
            skips.add(origin, "read", error)
        items = self.shaper.shaped(batch.items, lambda n, error: skips.add(batch.origin(n), "read", error))
        items, filtered = self._processed(items, batch, skips)
        if items:
            self.before_writing(batch)
        tries = count(1)

        def commit() -> Checkpoint:
            is_last = next(tries) >= self.retries.tolerance.max_attempts
            return self._commit(batch, items, filtered, skips.copy(), is_last)

        def again() -> Checkpoint:
            self.ledger.session.close()
            return self.ledger.committed_after_all() or commit()

        self.checkpoint = self.retries.of(commit, again)

    def _processed(self, items: Items, batch: Batch, skips: Skips) -> tuple[Items, int]:
        """Those that go on, and how many were filtered."""
        if (process := self.process) is None:
            return items, 0

        def again(index: int) -> Any:
            return process(items.object_at(index))

        results, numbers, filtered = [], [], 0
        for index, (number, item) in enumerate(zip(items.numbers, items.objects(), strict=True)):
            try:
                try:
                    result = process(item)
                except Exception as error:
                    result = self.retries.after(error, partial(again, index))
            except Exception as error:
                skips.add(batch.origin(number), "process", error, items.object_at(index))
                continue
            if result is None:
                filtered += 1
            else:
                results.append(result)
                numbers.append(number)
        return Items(results, numbers), filtered

    def _commit(
        self, batch: Batch, items: Items, filtered: int, skips: Skips, is_last_try: bool
    ) -> Checkpoint:
        """One transaction, narrowing included: a crash leaves all of the chunk or nothing."""
        last = self.checkpoint
        read = len(batch.items) + len(batch.unreadable)
        try:
            self.writer.begin(last.output)
            written = self._write(items, batch, skips, is_last_try)
            assert read == written + filtered + len(skips), "the counters do not reconcile"
            checkpoint = replace(
                last,
                input=batch.position,
                output=self.writer.position(),
                assumed_mark=self.notation.assumed_mark,
                read=last.read + read,
                write=last.write + written,
                filter=last.filter + filtered,
                skip=last.skip + len(skips),
                is_final=read < self.size,
            )
            self.ledger.advance(checkpoint, skips.rejects)
            if skips:
                skips.recount(self.ledger.skipped_in_all_parts())
            self.writer.flush()
            self.ledger.commit()
        except BaseException:
            self.ledger.session.rollback()
            raise
        for reject in skips.rejects:
            print(f"skipped {reject.origin}: {reject.reason}")
        return checkpoint

    def _write(self, items: Items, batch: Batch, skips: Skips, is_last_try: bool) -> int:
        """Returns how many were written. A write that fails is halved until the bad items stand alone."""
        faults = self.retries.faults
        try:
            # What cannot be undone must not be done again with the rest of its chunk, so it is retried alone.
            self.writer.write(items) if self.can_undo else self.retries.of(partial(self.writer.write, items))
            return len(items)
        except Exception as raised:
            error = raised
        if self.can_undo and (
            not faults.has_a_culprit(error) or (faults.may_pass(error) and not is_last_try)
        ):
            raise error
        if len(items) == 1:
            skips.add(batch.origin(items.numbers[0]), "write", error)
            return 0
        if not self.can_undo and not (faults.may_skip(error) and skips.has_room):
            among = f"{counted(len(items), 'item')} from {batch.origin(items.numbers[0])} on"
            raise skips.failure(among, error)
        half = len(items) // 2
        return sum(self._write(part, batch, skips, is_last_try) for part in (items[:half], items[half:]))
