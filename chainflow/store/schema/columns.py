"""The tables share these column types and helpers."""

from collections.abc import Collection
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from chainflow.protocols import masked
from chainflow.protocols.states import RunState, StepState

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


class Instant(sa.TypeDecorator[datetime]):
    """This type stores a moment in UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))

    # On SQLite a moment is text, in SQLAlchemy's format. Its own conversions take several times as long.
    def bind_processor(self, dialect: sa.Dialect) -> Any:
        return _instant_to_text if dialect.name == "sqlite" else super().bind_processor(dialect)

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> Any:
        return _instant_from_text if dialect.name == "sqlite" else super().result_processor(dialect, coltype)


def _instant_to_text(moment: datetime | None) -> str | None:
    return _utc_text(moment.astimezone(UTC)) if moment else None


@lru_cache(maxsize=16)  # A tick writes its one time again and again.
def _utc_text(moment: datetime) -> str:
    return moment.isoformat(" ", "microseconds").removesuffix("+00:00")


def _instant_from_text(text: str | None) -> datetime | None:
    if text is None:
        return None
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else datetime.combine(moment, moment.time(), UTC)


class JsonWithReferences(sa.TypeDecorator[Any]):
    """This type stores JSON in which masked text keeps its references to secrets."""

    impl = sa.JSON
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        return masked.to_json(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return masked.from_json(value)

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> Any:
        """Spare the many NULLs the way through every layer."""
        process: Any = super().result_processor(dialect, coltype)
        return lambda value: None if value is None else process(value)


def state_of(states: type[RunState | StepState]) -> sa.Enum:
    return sa.Enum(
        states, native_enum=False, length=20, values_callable=lambda members: [m.value for m in members]
    )


def by_key(table: sa.Table) -> list[sa.Label[Any]]:
    """Return the table's columns, each labelled with its key, which is the name that the code knows it by."""
    return [column.label(column.key) for column in table.c]


def is_among(column: sa.ColumnElement[str], names: Collection[str]) -> sa.ColumnElement[bool]:
    """Select the rows that have one of these names. There may be more than SQLite would bind."""
    return column.in_(sa.bindparam(None, sorted(names), expanding=True, literal_execute=len(names) > 500))


def required(name: str, kind: Any, *more: Any, key: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, *more, key=key, nullable=False)


def key(name: str, kind: Any, *more: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *more, primary_key=True)


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> sa.Index:
    index = sa.Index(name, *columns, unique=unique, sqlite_where=sa.text(where))
    # Only when it is needed, since naming PostgreSQL's dialect here would have every command import it.
    sa.event.listen(
        index, "before_create", lambda *_, **__: index.dialect_kwargs.update(postgresql_where=sa.text(where))
    )
    return index


# SQLite numbers rows only for a key that is spelled INTEGER.
Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Json = JsonWithReferences(none_as_null=True)
