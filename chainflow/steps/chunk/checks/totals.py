"""Add up a step's input, and compare it with the control totals under `expect`."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any, NamedTuple

from chainflow import templates
from chainflow.protocols.errors import StepFailed, counted, suggest
from chainflow.steps.chunk.checkpoints.repository import Checkpoint
from chainflow.steps.chunk.checks.failure import load_failure
from chainflow.steps.chunk.errors import AmbiguousValue, BadItem
from chainflow.steps.chunk.interfaces import Reader
from chainflow.steps.chunk.items import InputChunk, normalize_name
from chainflow.steps.chunk.options import ChunkOptions, ExpectedTotal
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.context import StepContext, task_of

_EXACT_TYPES = {int, Decimal, type(None)}


class _ColumnSum(NamedTuple):
    """One column's sum so far, as a checkpoint stores it."""

    amount: str = "0"
    # How many items it covers, and how many of those had a value that is no number, or could not be read at all.
    items: int = 0
    left_out: int = 0
    is_column_seen: bool = False


class ControlTotals:
    """Counts every item that is read, also one that is then filtered or skipped, since the sender counted it too."""

    def __init__(self, work: ChunkOptions, context: StepContext, parser: ValueParser) -> None:
        self._work, self._task, self._parser = work, task_of(context), parser
        self._columns = [total.column for total in work.totals if total.column is not None]
        self._renamed = {normalize_name(old): new for old, new in work.source.rename.items()}
        # A figure that is no number fails the step here, before anything is written.
        self._stated = {
            total: _number(total, total.figure, ValueParser("."))
            for total in work.totals
            if not total.reads_trailer
        }

    def catch_up(self, reader: Reader, checkpoint: Checkpoint) -> Checkpoint:
        """Read the committed items once more if the checkpoint lacks their sum, as it does after an edit."""
        if all(sum_.items == checkpoint.read for sum_ in self._stored(checkpoint).values()):
            return checkpoint
        print(f"adding up the first {counted(checkpoint.read, 'item')} again, for a sum that is new")
        sums = dict.fromkeys(self._columns, _ColumnSum())
        with closing(reader):
            reader.open(None)
            for done in range(0, checkpoint.read, self._work.size):
                sums = self._add(sums, reader.read(min(self._work.size, checkpoint.read - done)))
        return replace(checkpoint, sums=sums)

    def count(self, chunk: InputChunk, committed: Checkpoint) -> Checkpoint:
        """Return the checkpoint with the chunk in its sums. The last chunk fails here, unwritten, if a total is off."""
        sums, count = self._add(self._stored(committed), chunk), len(chunk.items) + len(chunk.unreadable)
        if count < self._work.size:
            self._check(sums, committed.read + count, chunk.position, committed)
        return replace(committed, sums=sums)

    def _stored(self, checkpoint: Checkpoint) -> dict[str, _ColumnSum]:
        return {column: _ColumnSum(*(checkpoint.sums or {}).get(column, ())) for column in self._columns}

    def _add(self, sums: dict[str, _ColumnSum], chunk: InputChunk) -> dict[str, _ColumnSum]:
        added = {}
        for column, before in sums.items():
            values, is_seen = self._values(column, chunk)
            numbers = self._numbers(column, values, chunk)
            with localcontext(prec=MAX_PREC):
                amount = sum(filter(None, numbers), Decimal(before.amount))
            added[column] = _ColumnSum(
                f"{amount:f}",
                before.items + len(values) + len(chunk.unreadable),
                before.left_out + len(values) - len(numbers) + len(chunk.unreadable),
                before.is_column_seen or is_seen,
            )
        return added

    def _values(self, column: str, chunk: InputChunk) -> tuple[list[Any], bool]:
        """Return each item's value in a column, which goes by its new name, and whether any item has the column."""
        items, wanted = chunk.items, normalize_name(column)
        if items.columns is None:
            mappings = items.as_mappings()
            names = {name for name in set().union(*mappings) if self._new_name(name) == wanted}
            values = [next((item[name] for name in names if name in item), None) for item in mappings]
            return values, bool(names)
        present = list(map(self._new_name, items.columns))
        if wanted in present:
            return items.by_column()[present.index(wanted)], True
        if items:
            raise StepFailed(f"{_lacks(column)}. {suggest(column, present, 'columns')}")
        return [], False

    def _new_name(self, name: object) -> str:
        old = normalize_name(str(name))
        return normalize_name(self._renamed.get(old, old))

    def _numbers(self, column: str, values: list[Any], chunk: InputChunk) -> Sequence[Decimal | int | None]:
        """Return the values that are numbers or empty."""
        if set(map(type, values)) <= _EXACT_TYPES:
            return [value for value in values if type(value) is not Decimal or value.is_finite()]
        if self._parser.is_plain("decimal", values):
            return [Decimal(value) if value else None for value in values]
        numbers = []
        for number, value in zip(chunk.items.numbers, values, strict=True):
            try:
                numbers.append(self._parser.parse("decimal", value, column))
            except BadItem:
                continue
            except AmbiguousValue as error:
                raise StepFailed(f"{chunk.origin(number)}: {error}") from None
        return numbers

    def _check(self, sums: dict[str, _ColumnSum], read: int, position: Any, committed: Checkpoint) -> None:
        problems, agreed = [], []
        for total in self._work.totals:
            expected = self._from_trailer(total, position) if total.reads_trailer else self._stated[total]
            if expected is None:
                print(f"{total} is not checked, since an export of rejects has no trailer")
                continue
            found = _ColumnSum(str(read), is_column_seen=True) if total.column is None else sums[total.column]
            if read and not found.is_column_seen:
                problems.append(_lacks(str(total.column)))
            elif Decimal(found.amount) != expected:
                problems.append(_difference(total, found, expected))
            else:
                agreed.append(f"{total} is {expected:,f}")
        if problems:
            problem = f"the control totals do not agree: {'; '.join(problems)}."
            raise load_failure(problem, self._advice(committed), self._work, committed)
        if agreed:
            print(f"as expected, {' and '.join(agreed)}")

    def _from_trailer(self, total: ExpectedTotal, position: Any) -> Decimal | None:
        task, line = self._task, position.get("trailer")
        if not (line and (found := re.match(str(self._work.source.trailer), line))):
            return None
        values = {**task.params, "planned": task.planned, "trailer": found.groupdict()}
        values |= {} if task.part is None else {"partition": task.partition}
        try:
            return _number(total, templates.evaluate(total.figure, values), self._parser)
        except templates.RenderError as error:
            raise StepFailed(f"under 'expect', {error}") from None

    def _advice(self, committed: Checkpoint) -> str:
        if not committed.read:
            return "Mend the input or the figure under 'expect', and restart."
        advice = f"Mend the figure under 'expect', or the input after item {committed.read:,}, and restart this run."
        is_rendered = any(total.is_rendered for total in self._work.totals)
        if is_rendered and committed.write and not self._work.is_idempotent:
            advice += (
                " Do not get the figure from a new run, or by redoing an earlier step:"
                " either would write those rows a second time."
            )
        return advice


def _number(total: ExpectedTotal, figure: Any, parser: ValueParser) -> Decimal:
    place = f"under 'expect', the figure for {total}"
    try:
        number: Decimal | None = parser.parse("decimal", figure, place)
    except (BadItem, AmbiguousValue) as error:
        raise StepFailed(str(error)) from None
    if number is None:
        raise StepFailed(f"{place} is empty. It must be a number.")
    return number


def _difference(total: ExpectedTotal, found: _ColumnSum, expected: Decimal) -> str:
    with localcontext(prec=MAX_PREC):
        excess = Decimal(found.amount) - expected
    source = "the trailer says" if total.reads_trailer else "should be"
    without = f", without {counted(found.left_out, 'item')} with no number to read" if found.left_out else ""
    return f"{total} is {Decimal(found.amount):,f} but {source} {expected:,f} (a difference of {excess:+,f}{without})"


def _lacks(column: str) -> str:
    return f"'expect' sums the column '{column}', which the input lacks"
