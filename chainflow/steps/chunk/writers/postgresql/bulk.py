"""Insert with COPY, and upsert from arrays. Neither needs a temporary table or any state in the session."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import chain
from typing import Any, NamedTuple

from chainflow.steps.chunk.checkpoints.dialects.postgresql import CHECK_DEFERRED_CONSTRAINTS
from chainflow.steps.chunk.errors import TransactionLost, is_connection_failure, is_database_error
from chainflow.steps.chunk.interfaces import StepResources
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.chunk.writers.columns.base import TargetColumn
from chainflow.steps.chunk.writers.postgresql import literals
from chainflow.steps.chunk.writers.postgresql.catalog import read_bulk_traits
from chainflow.steps.chunk.writers.postgresql.literals import ARRAY_SYNTAX, COPY_SYNTAX, NoLiteral

_Values = Sequence[list[Any]]
_Convert = Callable[[_Values, ValueParser], _Values]

# Fewer rows are as quick one by one.
_FEWEST_ROWS = 32
_PIECES, _FEWEST_ROWS_OF_A_PIECE = 8, 250
_CANCELLED = "57014"
# A bad value, a broken constraint, one key twice in an upsert.
_REFUSALS_OF_A_ROW = ("22", "23", "21000")
# A deadlock or a lock that was not granted.
_CONFLICTS = ("40", "55P03")


class BulkRows(NamedTuple):
    """Rows to write, with a list of values for each column."""

    columns: Sequence[TargetColumn]
    values: _Values
    on_conflict: str

    @property
    def size(self) -> int:
        return len(self.values[0])

    def split(self, size: int) -> Iterator["BulkRows"]:
        for start in range(0, self.size, size):
            yield self._replace(values=[column[start : start + size] for column in self.values])


class PreparedCopy(NamedTuple):
    """The data of a COPY, which holds as long as the same decimal mark is assumed."""

    assumed_mark: str | None
    texts: list[str]


class BulkLoader:
    """Writes many rows in one statement. Rows that are refused go one by one, which decides what is wrong."""

    def __init__(self, resources: StepResources, table: str, key: Sequence[TargetColumn]) -> None:
        self._resources, self._session = resources, resources.session
        self._table, self._key = table, key
        self._traits = read_bulk_traits(self._session, table, [column.name for column in key])
        self._obstacle = self._traits.obstacle
        self._has_told = False
        # An upsert of new rows is an insert, which COPY does in half the time. So once an upsert has shown that
        # the key and the privileges are right, COPY is used until it meets a row that exists.
        self._proven_upserts: set[str] = set()
        self._expects_new_rows = True

    def prepare(self, rows: BulkRows, convert: _Convert) -> PreparedCopy | None:
        """Do the work of `stream` that needs no database. This changes nothing, so any thread may call it."""
        if self._obstacle or not self._can_copy(rows):
            return None
        parser = copy(self._resources.parser)
        try:
            return PreparedCopy(parser.assumed_mark, list(_converted_texts([rows], convert, parser)))
        except Exception:
            return None

    def stream(self, rows: BulkRows, convert: _Convert, prepared: PreparedCopy | None) -> bool:
        """Copy rows that are not yet converted, and convert each piece while the server stores the one before.

        At any trouble, leave all as it was and return False: converting whole columns decides what is wrong.
        """
        if not (self._takes(rows) and self._can_copy(rows)):
            return False
        parser = copy(self._resources.parser)
        if prepared and prepared.assumed_mark == parser.assumed_mark:
            texts = iter(prepared.texts)
        else:
            pieces = rows.split(max(rows.size // _PIECES, _FEWEST_ROWS_OF_A_PIECE))
            texts = _converted_texts(pieces, convert, parser)

        def send() -> None:
            # Most values that have no literal show in the first piece, before the server has a COPY to abort.
            self._copy(rows, chain([next(texts)], texts))
            if self._traits.has_foreign_keys:
                self._session.execute(CHECK_DEFERRED_CONSTRAINTS)

        try:
            return self._attempt(send)
        except Exception as error:
            if is_database_error(error) or isinstance(error, TransactionLost):
                raise
            return False

    def write(self, rows: BulkRows, one_by_one: Callable[[_Values], None]) -> None:
        """Write converted rows in their order. After an error, the caller must undo those that came before it."""
        if not self._takes(rows):
            one_by_one(rows.values)
            return
        try:
            is_written = self._write_at_once(rows)
        except (NoLiteral, ValueError):  # Such as text that the connection's encoding cannot hold.
            one_by_one(rows.values)
            return
        if not is_written:
            for half in rows.split((rows.size + 1) // 2):
                self.write(half, one_by_one)

    def _takes(self, rows: BulkRows) -> bool:
        if rows.size < _FEWEST_ROWS:
            return False
        if self._obstacle and not self._has_told:
            print(f"writing to {self._table} row by row, which is slower, because {self._obstacle}")
            self._has_told = True
        return not self._obstacle and all(column.name in self._traits.casts for column in rows.columns)

    def _can_copy(self, rows: BulkRows) -> bool:
        return not self._key or (self._expects_new_rows and rows.on_conflict in self._proven_upserts)

    def _write_at_once(self, rows: BulkRows) -> bool:
        if (tries_copy := self._can_copy(rows)) and self._attempt(
            lambda: self._copy(rows, [_copy_text(rows)])
        ):
            return True
        if not (self._key and self._attempt(lambda: self._upsert(rows))):
            return False
        self._proven_upserts.add(rows.on_conflict)
        if tries_copy:
            self._expects_new_rows = False
        return True

    def _attempt(self, send: Callable[[], None]) -> bool:
        """Return False if the database refused. Raise an error that one row at a time would have met too."""
        try:
            with self._session.atomic():
                send()
        except Exception as error:
            state = getattr(error, "sqlstate", None) or ""
            if not is_database_error(error) or is_connection_failure(error) or state.startswith(_CONFLICTS):
                raise
            may_be_too_long = (
                self._traits.has_statement_timeout and not self._resources.context.stop_requested
            )
            if state == _CANCELLED and not may_be_too_long:
                raise
            if not state.startswith(_REFUSALS_OF_A_ROW):
                self._obstacle = f"the database refused many at once (SQLSTATE {state or 'unknown'})"
            return False
        return True

    def _copy(self, rows: BulkRows, texts: Iterable[str]) -> None:
        statement = f"COPY {self._target(rows)} FROM STDIN".replace("%%", "%")
        with self._session.cursor().copy(statement) as stream:
            for text in texts:
                stream.write(text)
            self._resources.read_ahead.start()

    def _upsert(self, rows: BulkRows) -> None:
        columns = _literals(rows, ARRAY_SYNTAX)
        keys = list(zip(*(columns[rows.columns.index(column)] for column in self._key), strict=True))
        arrays = [[literals.array_text(column[run]) for column in columns] for run in _without_repeats(keys)]
        # Side by side in a select list, the arrays are unnested in step and never spill to disk.
        values = (f"CAST(unnest(%s::text[]) AS {self._traits.casts[each.name]})" for each in rows.columns)
        statement = f"INSERT INTO {self._target(rows)} SELECT {', '.join(values)} {rows.on_conflict}"

        def sending() -> Iterator[list[str]]:
            yield from arrays
            self._resources.read_ahead.start()

        self._session.execute_many(statement, sending())

    def _target(self, rows: BulkRows) -> str:
        return f"{self._table} ({', '.join(self._session.quoted(column.name) for column in rows.columns)})"


def _converted_texts(pieces: Iterable[BulkRows], convert: _Convert, parser: ValueParser) -> Iterator[str]:
    mark = parser.assumed_mark
    for piece in pieces:
        values = convert(piece.values, parser)
        if parser.assumed_mark != mark:  # Which values are then refused depends on their order.
            raise NoLiteral
        yield _copy_text(piece._replace(values=values))


def _copy_text(rows: BulkRows) -> str:
    return literals.copy_text(_literals(rows, COPY_SYNTAX))


def _literals(rows: BulkRows, syntax: literals.LiteralSyntax) -> list[list[str]]:
    pairs = zip(rows.columns, rows.values, strict=True)
    return [syntax.literals(values, column.declared) for column, values in pairs]


def _without_repeats(keys: Sequence[Any]) -> Iterator[slice]:
    """Cut the rows wherever a key comes again, since one statement cannot upsert it twice."""
    start = 0
    if len(set(keys)) < len(keys):
        seen: set[Any] = set()
        for index, key in enumerate(keys):
            if key in seen:
                yield slice(start, index)
                start, seen = index, set()
            seen.add(key)
    yield slice(start, None)
