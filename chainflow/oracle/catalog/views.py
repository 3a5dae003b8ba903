"""Read a CSV export of USER_SCHEDULER_CHAIN_RULES or _STEPS, which shows a chain as the database has it."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from chainflow.oracle.catalog.entries import Catalog, ChainEntry, Entry, RuleEntry
from chainflow.oracle.catalog.replay import STEP_FLAGS
from chainflow.oracle.plsql.datetimes import read_interval
from chainflow.oracle.plsql.names import OracleName
from chainflow.oracle.plsql.source import ScriptSource, SourceSpan, Text
from chainflow.oracle.plsql.syntax import Value
from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.formats import read_bool

_SEPARATORS = (",", ";", "\t", "|")
_MAX_TITLE_LINES = 50
_NULLS = ("(null)", "null", "<null>", "[null]")
# The columns of the steps' view, as the parameters that they come from.
_STEP_COLUMNS = {
    "PROGRAM_NAME": "program_name",
    "EVENT_SCHEDULE_NAME": "event_schedule_name",
    "EVENT_QUEUE_NAME": "queue_spec",
    "EVENT_CONDITION": "event_condition",
    "CREDENTIAL_NAME": "credential_name",
    "DESTINATION": "destination_name",
}


class _Row(NamedTuple):
    span: SourceSpan
    # By column, without those that are empty.
    cells: dict[str, Text]

    def required(self, column: str) -> Text:
        if column not in self.cells:
            raise self.span.error(f"this row has no {column}. Fill it in, or remove the row.")
        return self.cells[column]

    def name(self, column: str, owner: str = "") -> OracleName:
        """Return a cell as a name. A view holds names exactly, so nothing is folded or unquoted."""
        cell, schema = self.required(column), self.cells.get(owner)
        return OracleName(cell.value, cell.value, cell.span, schema.value if schema else None)


def read_views(sources: Iterable[ScriptSource], catalog: Catalog) -> None:
    """Add the exports to the catalog. Their steps and rules replace those that the scripts gave."""
    rules: dict[ChainEntry, dict[object, RuleEntry]] = {}
    steps: dict[ChainEntry, dict[str, Entry]] = {}
    for source in sources:
        try:
            for row in _rows(source):
                chain = catalog.chain(_chain_name(row, catalog))
                if "STEP_NAME" in row.cells:
                    step = _step(row)
                    steps.setdefault(chain, {})[step.name.key] = step
                else:
                    name, comment = row.cells.get("RULE_NAME"), row.cells.get("COMMENTS")
                    condition, action = row.required("CONDITION"), row.required("ACTION")
                    rule = RuleEntry(condition, action, comment.value if comment else "")
                    key = (name and name.value, rule.condition.value, rule.action.value)
                    rules.setdefault(chain, {})[key] = rule
        except InvalidDefinition as error:
            catalog.problems += error.problems
    for chain, exported in rules.items():
        if chain.structure.unknowns:
            chain.structure.steps, chain.structure.unknowns, chain.structure.undefined_steps = {}, {}, {}
        chain.structure.rules = exported
    for chain, listed in steps.items():
        chain.structure.steps, chain.structure.undefined_steps = listed, {}
        if not chain.structure.rules:
            message = "these are only the steps. Also name an export of USER_SCHEDULER_CHAIN_RULES."
            chain.problems.append(next(iter(listed.values())).name.span.problem(message))


def _chain_name(row: _Row, catalog: Catalog) -> OracleName:
    """Return the name of the row's chain. An export of a single chain may leave out the column."""
    if "CHAIN_NAME" in row.cells:
        return row.name("CHAIN_NAME", "OWNER")
    if len(catalog.chains) == 1:
        return next(iter(catalog.chains.values())).name._replace(span=row.span)
    stem = PurePath(row.span.source.file).stem
    return OracleName(stem, stem, row.span)


def _step(row: _Row) -> Entry:
    attributes: dict[str, Value] = {}
    for column, cell in row.cells.items():
        try:
            if column.lower() in STEP_FLAGS:
                attributes[column.lower()] = read_bool(cell.value)
            elif column == "TIMEOUT":
                attributes["timeout"] = read_interval(cell.value)
            elif column in _STEP_COLUMNS:
                quoted = Text.at(f'"{cell.value}"', cell.span) if column.endswith("_NAME") else cell
                attributes[_STEP_COLUMNS[column]] = quoted
        except (ValueError, OverflowError):
            wanted = "an interval like +00 01:30:00" if column == "TIMEOUT" else "TRUE or FALSE"
            raise cell.span.error(f"{column} wants {wanted}, but got '{cell.value[:60]}'.") from None
    return Entry("step", row.name("STEP_NAME"), attributes)


def _rows(source: ScriptSource) -> list[_Row]:
    header, separator, columns = _header(source)
    rows = []
    for span, cells in _records(source, header, separator):
        if not _is_data(cells, columns):
            continue
        if any(cell.strip() for cell in cells[len(columns) :]):
            advice = f"Put double quotes around a value that has a {separator!r} in it."
            raise span.error(f"this row has more cells than the header. {advice}")
        rows.append(_Row(span, dict(_located(columns, cells, span))))
        for column in ("CHAIN_NAME", "STEP_NAME"):
            if column in columns:
                rows[-1].required(column)
    if not rows:
        raise SourceSpan(source, source.line_starts[header - 1]).error("there are no rows under this header.")
    return rows


def _records(source: ScriptSource, header: int, separator: str) -> Iterator[tuple[SourceSpan, list[str]]]:
    starts = [*source.line_starts[header:], len(source.text)]
    lines = (source.text[start:end] for start, end in pairwise(starts))
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), starts[0]
    try:
        for cells in reader:
            record = SourceSpan(source, start, starts[reader.line_num] - start)
            if source.text.count('"', start, start + record.width) % 2 and "\n" in "".join(cells):
                raise csv.Error("a quote is never closed")
            yield record, cells
            start += record.width
    except csv.Error as error:
        raise SourceSpan(source, start).error(f"this row is not CSV: {error}. Check its quotes.") from None


def _header(source: ScriptSource) -> tuple[int, str, list[str]]:
    """Find the header, and return its line number, its separator and its columns."""
    for number, line in enumerate(source.lines[:_MAX_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            columns = _as_columns(line[:10_000].split(separator))
            if {"CONDITION", "ACTION"} <= set(columns) or ("STEP_NAME" in columns and columns[1:]):
                return number, separator, columns
    raise SourceSpan(source).error(
        "no header has the columns CONDITION and ACTION, or STEP_NAME. Export USER_SCHEDULER_CHAIN_RULES"
        " or USER_SCHEDULER_CHAIN_STEPS as CSV, with its header.",
    )


def _as_columns(cells: list[str]) -> list[str]:
    return ["_".join(re.findall(r"\w+", cell.upper())) for cell in cells]


def _is_data(cells: list[str], columns: list[str]) -> bool:
    """Return False for an empty row, a repeated header, its underlining, or a closing `12 rows selected.`"""
    filled = [cell for cell in cells if cell.strip(" -`\t\n\xa0")]
    is_remark = len(filled) == 1 and re.fullmatch(r"\s*\d+ \w+ \w+\.?\s*", filled[0])
    return bool(filled) and not is_remark and _as_columns(cells) != columns


def _located(columns: list[str], cells: list[str], row: SourceSpan) -> Iterator[tuple[str, Text]]:
    offset, end = row.offset, row.offset + row.width
    for column, cell in zip(columns, cells, strict=False):
        if (value := cell.strip()) and value.lower() not in _NULLS:
            spelled = value.replace('"', '""')
            offset = max(offset, row.source.text.find(spelled, offset, end))
            yield column, Text.at(value, SourceSpan(row.source, offset, len(spelled)))
            offset += len(spelled)
