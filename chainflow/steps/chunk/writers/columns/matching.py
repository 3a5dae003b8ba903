"""Match the columns of items to those of a table, in any database, and convert their values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from chainflow.protocols.errors import StepFailed, suggest
from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.items import Items, normalize_name
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.chunk.writers.columns.base import TargetColumn


class TableRows(NamedTuple):
    """Rows that fill the same columns, with a list of converted values for each column."""

    columns: tuple[TargetColumn, ...]
    values: list[list[Any]]


class TableColumns:
    """The columns of the target table, and those of them that the writer's options name."""

    def __init__(self, target: WriterOptions, columns: Sequence[TargetColumn], parser: ValueParser) -> None:
        self._table, self._columns, self._parser = target.subject, columns, parser
        self._matches: dict[tuple[str, ...], dict[int, TargetColumn]] = {}
        self.names = tuple(column.name for column in columns)
        self.key = [self._column(name, "'upsert_on' names") for name in target.upsert_on]
        self._chosen = [self._column(name, "'columns' names") for name in target.columns]

    def rows_of(self, items: Items) -> list[TableRows]:
        """Convert the items, in their order. Raises BadItem."""
        rows = []
        for names, values in group_by_columns(items):
            columns = self.match(names)
            rows.append(TableRows(tuple(columns.values()), self.convert(columns, items.all_text, values)))
        return rows

    def match(self, names: tuple[str, ...]) -> dict[int, TargetColumn]:
        """Return each column to write, by its place among an item's names. Raises BadItem."""
        if names not in self._matches:
            self._matches[names] = self._match(names)
        return self._matches[names]

    def convert(
        self,
        columns: Mapping[int, TargetColumn],
        all_text: bool,
        values: Sequence[list[Any]],
        parser: ValueParser | None = None,
    ) -> list[list[Any]]:
        """Convert the values of each column that was matched. Raises BadItem."""
        return [
            values[index]
            if all_text and column.keeps_any_text and column not in self.key
            else self._convert(column, values[index], parser or self._parser)
            for index, column in columns.items()
        ]

    def _match(self, names: tuple[str, ...]) -> dict[int, TargetColumn]:
        advice = " Use 'rename' under 'read', or list the ones to write in 'columns' under 'write'."
        chosen = {normalize_name(column.name) for column in self._chosen}
        columns = {
            index: self._column(name, "the items have the column", advice)
            for index, name in enumerate(names)
            if not chosen or normalize_name(str(name)) in chosen
        }
        for column in (*self.key, *self._chosen):
            if column not in columns.values():
                raise BadItem(f"{column.name} is missing. {suggest(column.name, map(str, names), 'columns')}")
        if not columns or len(set(columns.values())) < len(columns):
            raise BadItem(f"an item must name each column once, but this has {list(names)}.")
        return columns

    def _column(self, name: str, whose: str, advice: str = "") -> TargetColumn:
        wanted = normalize_name(str(name))
        alike = [column for column in self._columns if normalize_name(column.name) == wanted]
        if not alike:
            near = suggest(str(name), self.names, "columns")
            raise StepFailed(f"{whose} '{name}', but {self._table} has no such column. {near}{advice}")
        return next((column for column in alike if column.name == name), alike[0])

    def _convert(self, column: TargetColumn, values: list[Any], parser: ValueParser) -> list[Any]:
        values = column.convert(values, parser)
        if column in self.key and not all(values) and (None in values or "" in values):
            raise BadItem(f"{column.name} is empty, but rows are matched on it.")
        return values


def group_by_columns(items: Items) -> Iterator[tuple[tuple[str, ...], list[list[Any]]]]:
    """Split the items into consecutive runs with the same columns. A missing column is left to the table."""
    if items.columns is not None:
        yield items.columns, items.by_column()
        return
    for names, run in groupby(items.as_mappings(), tuple):
        rows = list(run)
        yield names, [list(map(itemgetter(name), rows)) for name in names]


def missing_table(connection: str, table: str, tables: Iterable[str]) -> StepFailed:
    near = suggest(table, list(tables), "tables")
    advice = near if near.endswith("?") else "Create it first, in a 'sql' step for example."
    return StepFailed(f"'{connection}' has no table '{table}'. {advice}")
