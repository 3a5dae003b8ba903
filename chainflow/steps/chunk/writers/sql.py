"""Run a user's statement once for each item, with the item's columns bound to its names."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from chainflow.definitions.sql import parser
from chainflow.definitions.sql.checks import writer_mistake
from chainflow.protocols.errors import StepFailed, suggest
from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.interfaces import StepResources, Writer
from chainflow.steps.chunk.items import Items, normalize_name
from chainflow.steps.chunk.notes import is_range
from chainflow.steps.chunk.options import WriterOptions
from chainflow.steps.chunk.writers.bound_values import bindable
from chainflow.steps.chunk.writers.columns.matching import group_by_columns
from chainflow.steps.context import StepContext

_CHANGES_ROWS = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"})
# As in ON CONFLICT DO NOTHING and INSERT IGNORE, by which a statement itself says that it may change nothing.
_EXPECTS_NO_CHANGE = frozenset({"CONFLICT", "IGNORE", "DUPLICATE"})


class _Binding(NamedTuple):
    """How the statement is bound for items with one set of columns."""

    # The text before, between and after the placeholders.
    pieces: list[str]
    # For each placeholder: its name, and the place of its column or None for a parameter.
    sources: list[tuple[str, int | None]]


class SqlWriter(Writer):
    """Runs the statement in the checkpoint's transaction, so that it takes effect once for each item."""

    def __init__(self, target: WriterOptions, resources: StepResources) -> None:
        super().__init__(target, resources)
        self._session = session = resources.session
        self._database = session.engine.dialect.name
        try:
            dialect = session.dialect
            if mistake := writer_mistake(target.subject, dialect):
                raise StepFailed(mistake)
            session.check_can_undo(target.subject)
        finally:
            session.rollback()
        # Oracle refuses a semicolon, and SQL Server wants one after a MERGE.
        keeps_end = self._database == "mssql"
        self._statement = target.subject if keeps_end else parser.without_semicolon(target.subject, dialect)
        self._placeholders = list(parser.placeholders(self._statement, dialect))
        self._parameters = _parameters_of(resources.context)
        self._must_match = target.must_match and _should_change_rows(parser.keys(self._statement, dialect))
        self._bindings: dict[tuple[str, ...], _Binding] = {}
        self.column_names = tuple(name for name, _ in self._placeholders if name not in self._parameters)

    def write(self, items: Items) -> None:
        if not items:
            return
        # If all items have the same columns, they all lack one or none does, so skipping is no help.
        if_missing = BadItem if items.columns is None else StepFailed
        calls = []
        for names, values in group_by_columns(items):
            binding = self._binding(names, if_missing)
            calls.append((binding.pieces, self._rows(binding, values)))
        with self._session.atomic():
            for pieces, rows in calls:
                for matched in self._session.execute_each(pieces, rows):
                    if self._must_match and not matched:
                        raise BadItem(
                            "the statement matched no row. If that is no fault, add must_match: false to its writer."
                        )

    def _binding(self, columns: tuple[str, ...], if_missing: type[Exception]) -> _Binding:
        if columns in self._bindings:
            return self._bindings[columns]
        pieces, sources, position = [], [], 0
        for name, offset in self._placeholders:
            place = _place_of(name, columns)
            if place is not None and name in self._parameters:
                raise StepFailed(
                    f":{name} could be the parameter or the items' column of that name."
                    " Give the column another name, with 'rename' under 'read'."
                )
            if place is None and name not in self._parameters:
                if parser.may_be_slice(self._statement, offset):
                    continue
                near = suggest(name, [normalize_name(str(each)) for each in columns], "columns")
                raise if_missing(f"the statement binds :{name}, which is no column and no parameter. {near}")
            pieces.append(self._statement[position:offset])
            sources.append((name, place))
            position = offset + len(name) + 1
        self._bindings[columns] = _Binding([*pieces, self._statement[position:]], sources)
        return self._bindings[columns]

    def _rows(self, binding: _Binding, values: Sequence[list[Any]]) -> list[tuple[Any, ...]]:
        """Return the values of the placeholders for each item, given those of each column."""
        if not values:
            raise BadItem("this item has no columns.")
        count, by_placeholder = len(values[0]), []
        for name, place in binding.sources:
            try:
                if place is None:
                    by_placeholder.append([bindable(self._parameters[name], self._database)] * count)
                else:
                    by_placeholder.append([bindable(value, self._database) for value in values[place]])
            except BadItem as error:
                raise (StepFailed if place is None else BadItem)(f"{name}: {error}") from None
        return list(zip(*by_placeholder, strict=True)) or [()] * count


def _parameters_of(context: StepContext) -> Mapping[str, Any]:
    """Return what the statement can bind besides columns. A part's names count only in a step that has them."""
    part = context.partition
    of_part = {} if part is None else {"partition": part} | (part if is_range(part) else {})
    return {"planned": context.planned, **of_part, **context.params}


def _place_of(name: str, columns: Sequence[str]) -> int | None:
    if name in columns:
        return columns.index(name)
    alike = [place for place, each in enumerate(columns) if normalize_name(str(each)) == normalize_name(name)]
    if alike[1:]:
        first, second = (columns[place] for place in alike[:2])
        raise StepFailed(f":{name} could be the column '{first}' or '{second}'. Rename one, under 'read'.")
    return alike[0] if alike else None


def _should_change_rows(keys: Sequence[str]) -> bool:
    """Tell whether a statement that matches no row has left its item's work undone."""
    depth, verb = 0, ""
    for key in keys:
        depth += (key == "(") - (key == ")")
        if not depth and (key in _CHANGES_ROWS or key in ("SELECT", "CALL")):
            verb = key
            break
    return verb in _CHANGES_ROWS and (verb != "INSERT" or _EXPECTS_NO_CHANGE.isdisjoint(keys))
