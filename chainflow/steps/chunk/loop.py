"""Read a chunk, process it, write it and commit it with its checkpoint, until the input ends."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from chainflow.protocols.errors import counted
from chainflow.protocols.secrets import masker
from chainflow.steps.chunk.checkpoints.repository import Checkpoint, CheckpointRepository
from chainflow.steps.chunk.checkpoints.resume import note_writing
from chainflow.steps.chunk.checks.skip_share import SkipShareCheck
from chainflow.steps.chunk.checks.totals import ControlTotals
from chainflow.steps.chunk.interfaces import Reader, Writer
from chainflow.steps.chunk.items import InputChunk, Items
from chainflow.steps.chunk.options import ChunkOptions
from chainflow.steps.chunk.policies import RetryPolicy, SkipPolicy
from chainflow.steps.chunk.read_ahead import ReadAhead
from chainflow.steps.chunk.values.mapper import ColumnMapper
from chainflow.steps.context import StepContext, task_of


@dataclass
class ChunkLoop:
    """Runs one attempt of a chunk step, starting from its checkpoint."""

    work: ChunkOptions
    context: StepContext
    reader: Reader
    mapper: ColumnMapper
    process: Callable[[Any], Any] | None
    writer: Writer
    retries: RetryPolicy
    checkpoints: CheckpointRepository
    checkpoint: Checkpoint
    read_ahead: ReadAhead
    totals: ControlTotals | None = None
    skip_share: SkipShareCheck | None = None

    def run(self) -> None:
        """Load chunks until the input ends or the step is told to stop."""
        self.mapper.parser.assumed_mark = self.checkpoint.assumed_mark
        self._publish_counters()
        if not self.checkpoint.is_final:
            if self.totals:
                self.checkpoint = self.retries.call(
                    partial(self.totals.catch_up, self.reader, self.checkpoint)
                )
            self.retries.call(self._reopen)
        self.retries.has_connected = True
        while not self.checkpoint.is_final:
            if self.context.stop_requested:
                return
            chunk = self._read()
            if len(chunk.items) + len(chunk.unreadable) < self.work.size:
                self.retries.call(self.reader.check_at_end)
            self._load(chunk)
            self._publish_counters()
            self.context.progress(chunk.done, chunk.total)
        self.retries.call(partial(self.writer.finish, self.checkpoint.output))

    def _publish_counters(self) -> None:
        for name, value in self.checkpoint.counters.items():
            self.context.counters[name] = value

    def _reopen(self) -> None:
        self.reader.close()
        self.reader.open(self.checkpoint.input)

    def _read(self) -> InputChunk:
        def again() -> InputChunk:
            self._reopen()
            return self.reader.read(self.work.size)

        read = partial(self.reader.read, self.work.size)
        chunk = self.retries.call(partial(self.read_ahead.take, read), again)
        if self._can_read_ahead and len(chunk.items) + len(chunk.unreadable) >= self.work.size:
            self.read_ahead.plan(self._read_and_prepare)
        return chunk

    def _read_and_prepare(self) -> InputChunk:
        chunk = self.reader.read(self.work.size)
        if not (self.process or self.work.source.types or self.work.source.rename):
            self.writer.prepare(chunk.items)
        return chunk

    @property
    def _can_read_ahead(self) -> bool:
        """A query must see what the chunks before it wrote, by whatever view, trigger or second connection."""
        writes_only_files = all(target.traits.is_file for target in self.work.targets)
        return self.reader.can_read_ahead and (self.work.source.traits.is_file or writes_only_files)

    def _load(self, chunk: InputChunk) -> None:
        limit, mask = self.work.tolerance.skip_limit, masker(task_of(self.context).secrets)
        most = limit if isinstance(limit, int) else sys.maxsize
        skips = SkipPolicy(most, self.retries.classifier, mask, self.checkpoint.skip)
        for origin, error in chunk.unreadable:
            skips.add(origin, "read", error)
        items = self.mapper.apply(chunk.items, lambda n, error: skips.add(chunk.origin(n), "read", error))
        if self.totals:
            self.checkpoint = self.totals.count(chunk, self.checkpoint)
        items, filtered = self._process_items(items, chunk, skips)
        if items:
            note_writing(self.work, self.context, chunk)
        tries = count(1)

        def commit() -> Checkpoint:
            is_last = next(tries) >= self.work.tolerance.max_attempts
            return self._commit(chunk, items, filtered, skips.copy(), is_last)

        def again() -> Checkpoint:
            self.checkpoints.session.close()
            return self.checkpoints.recover_commit() or commit()

        self.checkpoint = self.retries.call(commit, again)

    def _process_items(self, items: Items, chunk: InputChunk, skips: SkipPolicy) -> tuple[Items, int]:
        """Apply `process` to each item. Return the results, and the number of items that it filtered."""
        if (process := self.process) is None:
            return items, 0

        def again(index: int) -> Any:
            return process(items.object_at(index))

        results, numbers, filtered = [], [], 0
        for index, number, item in zip(count(), items.numbers, items.as_objects()):
            try:
                try:
                    result = process(item)
                except Exception as error:
                    result = self.retries.retry_after(error, partial(again, index))
            except Exception as error:
                skips.add(chunk.origin(number), "process", error, items.object_at(index))
                continue
            if result is None:
                filtered += 1
            else:
                results.append(result)
                numbers.append(number)
        return Items(results, numbers), filtered

    def _commit(
        self, chunk: InputChunk, items: Items, filtered: int, skips: SkipPolicy, is_last_try: bool
    ) -> Checkpoint:
        """Write the chunk and its checkpoint in one transaction, so that a crash leaves all of it or none."""
        last = self.checkpoint
        read = len(chunk.items) + len(chunk.unreadable)
        try:
            self.writer.begin(last.output)
            written = self._write(items, chunk, skips, is_last_try)
            assert read == written + filtered + len(skips), "the counters do not reconcile"
            checkpoint = replace(
                last,
                input=chunk.position,
                output=self.writer.position(),
                assumed_mark=self.mapper.parser.assumed_mark,
                read=last.read + read,
                write=last.write + written,
                filter=last.filter + filtered,
                skip=last.skip + len(skips),
                is_final=read < self.work.size,
            )
            self.checkpoints.advance(checkpoint, skips.rejects)
            self.read_ahead.start()
            if self.skip_share:
                self.skip_share.check(chunk, skips.rejects, last, checkpoint)
            elif skips:
                skips.check_total(self.checkpoints.skipped_in_all_parts())
            self.writer.flush()
            self.checkpoints.commit()
        except BaseException:
            self.checkpoints.session.rollback()
            raise
        for reject in skips.rejects:
            print(f"skipped {reject.origin}: {reject.reason}")
        return checkpoint

    def _write(self, items: Items, chunk: InputChunk, skips: SkipPolicy, is_last_try: bool) -> int:
        """Write the items and return how many were written. A failed write is halved to isolate bad items."""
        classifier, can_undo = self.retries.classifier, self.work.can_undo
        try:
            if can_undo:
                self.writer.write(items)
            else:
                # What cannot be undone must not be done again with the rest of its chunk, so it is retried alone.
                self.retries.call(partial(self.writer.write, items))
            return len(items)
        except Exception as raised:
            error = raised
        will_retry = classifier.is_transient(error) and not is_last_try
        if can_undo and (will_retry or not classifier.is_caused_by_item(error)):
            raise error
        if len(items) == 1:
            skips.add(chunk.origin(items.numbers[0]), "write", error)
            return 0
        if not can_undo and not (classifier.is_skippable(error) and skips.has_room):
            among = f"{counted(len(items), 'item')} from {chunk.origin(items.numbers[0])} on"
            raise skips.failure(among, error)
        half = len(items) // 2
        return sum(self._write(part, chunk, skips, is_last_try) for part in (items[:half], items[half:]))
