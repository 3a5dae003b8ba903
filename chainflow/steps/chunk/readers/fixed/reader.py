"""Read a file of fixed-width records."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TextIO

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.errors import AmbiguousValue, BadItem
from chainflow.steps.chunk.files.input import InputFile
from chainflow.steps.chunk.items import ColumnarRows, InputChunk, ItemOrigin, Items, normalize_name
from chainflow.steps.chunk.readers.csv.reader import CsvReader
from chainflow.steps.chunk.readers.fixed.records import RecordCutter
from chainflow.steps.chunk.readers.lines import LineReader, without_ending
from chainflow.steps.chunk.values.spreadsheets import NOTE_COLUMNS

_SAMPLE_LINES = 100
_NEL = "\x85"
_HEADER_ADVICE = (
    "Under 'read', set header_line if this is a header, or the type str if the column may hold words."
)


class FixedWidthReader(LineReader):
    """Reads a record from each line that is not blank. Given an export of its rejects, it reads that CSV instead."""

    can_read_ahead = True
    _export: CsvReader | None = None

    def open(self, position: Any) -> None:
        source, file = self._source, self._open_input()
        self._names = tuple(field.name for field in source.fields)
        if _is_export(file):
            file.close()
            as_csv = replace(source, encoding="utf-8", header_line=None, trailer=None)
            self._export = CsvReader(as_csv, self._resources)
            self._export.open(position)
            return
        has_lines = source.line_ending not in ("nel", "none")
        self._lines = lines = self._line_buffer(file, None if has_lines else self._next_record)
        self._pass_header()
        lines.fill(_SAMPLE_LINES)
        sample = {
            number: line for number, line in enumerate(lines.buffered, lines.consumed + 1) if _has_text(line)
        }
        self._cutter = RecordCutter(source, list(sample.values()))
        self._check_layout(sample)
        self._first_line, self._sign_of_header = min(sample, default=0), self._cutter.sign_of_a_header()
        lines.consume(0)
        if position is not None:
            lines.resume(position)

    def read(self, size: int) -> InputChunk:
        if self._export:
            return self._with_own_names(self._export.read(size))
        lines, before = self._lines, self._lines.consumed
        lines.fill(size)
        has_header = self._sign_of_header and before < self._first_line
        errors: list[tuple[int, Exception]] = []
        if not has_header and (columns := self._cutter.regular_columns(lines.buffered)):
            items = Items(ColumnarRows(columns), range(len(lines.buffered)))
        else:
            items = self._one_by_one(size, errors)
        taken = lines.consume(len(lines.buffered))

        def origin(index: int) -> ItemOrigin:
            layout = {"names": self._names, "cells": self._cutter.cells_to_mend(taken[index])}
            return ItemOrigin(lines.name, before + index + 1, without_ending(taken[index]), layout)

        all_text = not any(field.is_number for field in self._source.fields)
        items = replace(items, columns=self._names, all_text=all_text)
        unreadable = [(origin(index), error) for index, error in errors]
        return InputChunk(items, origin, lines.position(), lines.bytes_consumed, lines.size, unreadable)

    def close(self) -> None:
        export, self._export = self._export, None
        if export:
            export.close()
        super().close()

    def _one_by_one(self, size: int, errors: list[tuple[int, Exception]]) -> Items:
        lines, start = self._lines, 0
        rows: list[list[Any]] = []
        numbers: list[int] = []
        while (wanted := size - len(rows) - len(errors)) > 0:
            has_more = lines.fill(start + wanted)
            for index, line in enumerate(lines.buffered[start:], start):
                try:
                    if self._sign_of_header and lines.consumed + index + 1 == self._first_line:
                        raise BadItem(f"{self._sign_of_header} {_HEADER_ADVICE}")
                    if _has_text(line):
                        rows.append(self._cutter.row(line))
                        numbers.append(index)
                except (BadItem, AmbiguousValue) as error:
                    errors.append((index, error))
            if not has_more:
                break
            start += wanted
        return Items(rows, numbers)

    def _next_record(self, file: TextIO) -> str:
        """Read a record by its length, and give it the ending of a line unless the file ends within it."""
        length = self._source.full_length
        if self._source.line_ending == "none":
            record = file.read(length)
            return f"{record}\n" if len(record) == length else record
        record = file.read(length + 1)
        if record.endswith(_NEL) and _NEL not in record[:-1]:
            return f"{record[:-1]}\n"
        if len(record) > length or _NEL in record.rstrip(_NEL):
            raise StepFailed(
                f"{self._source.subject}: the record that begins {record[:40]!r} does not have NEL after its"
                f" {length:,} characters. Mend it or, under 'read', set record_length."
            )
        return record

    def _pass_header(self) -> None:
        lines, count = self._lines, self._source.header_line or 0
        if not lines.fill(count):
            raise StepFailed(f"{lines.name} ends before its header_line, {count}. Was it delivered whole?")
        for number, line in enumerate(lines.consume(count), 1):
            print(f"{lines.name}:{number} is passed over as a header: {line.rstrip():.200}")

    def _check_layout(self, sample: dict[int, str]) -> None:
        """Fail if no record has the right length, for then it is the layout that is wrong, and not an item."""
        name = self._lines.name
        if self._source.line_ending == "none" and _has_line_breaks(list(sample.values())):
            raise StepFailed(f"{name} has line breaks after all. Under 'read', remove line_ending.")
        failures = []
        for number, line in sample.items():
            try:
                self._cutter.cells(line)
                return
            except (BadItem, AmbiguousValue) as error:
                failures.append(f"{name}:{number}: {error}")
        if failures:
            raise StepFailed(f"{failures[0]} No other record fits 'columns' either, so none is skipped.")

    def _with_own_names(self, chunk: InputChunk) -> InputChunk:
        own = {normalize_name(name): name for name in self._names}
        names = tuple(own.get(name, name) for name in chunk.items.columns or ())
        return replace(chunk, items=replace(chunk.items, columns=names))


def _has_text(line: str) -> bool:
    return bool(without_ending(line).strip())


def _has_line_breaks(records: Sequence[str]) -> bool:
    """Look only where the first record ends, since bytes that are passed over may be anything."""
    return len(records) > 1 and records[1].startswith(("\r", "\n", _NEL))


def _is_export(file: InputFile) -> bool:
    beginning = file.stream.read(64)
    file.stream.seek(0)
    return beginning.removeprefix(codecs.BOM_UTF8).lstrip(b'"').startswith(NOTE_COLUMNS[0].encode())
