"""Open the store, and hand out transactions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import URL, Connection, make_url
from sqlalchemy.exc import ArgumentError, StatementError

from chainflow.protocols.errors import BadInput
from chainflow.store.backends.base import Backend, transaction
from chainflow.store.backends.sqlite import Sqlite
from chainflow.store.schema import REVISION, revision_of

HOLD_SECONDS = 10
_T = TypeVar("_T")
_EXAMPLES = "sqlite:///path/to/state.db or postgresql://user@host/database"


class Store:
    """A store is the database of one deployment. Every query runs in one of its transactions."""

    def __init__(self, location: str) -> None:
        """Point at a URL or the path of a SQLite file. Nothing is read until the first transaction."""
        self.url = _url(location)
        self._backend = _backend(self.url)
        self.label = self._backend.label
        # None for PostgreSQL.
        self.file = self._backend.file
        # How long a writer on PostgreSQL may be idle before it loses its transaction, so that others can go on.
        self.hold_seconds: float = HOLD_SECONDS

    @classmethod
    def open(cls, location: str) -> Self:
        """Return the store, after creating or migrating it if need be."""
        return cls(location).prepare()

    def prepare(self) -> Self:
        """Create or migrate the store if need be, and return it."""
        self._backend.create_location()
        try:
            if self.revision() != REVISION:
                self.upgrade()
        except BaseException:
            self.close()
            raise
        return self

    @property
    def is_shared(self) -> bool:
        """Return whether processes on other machines may be using the store."""
        return self.file is None

    @cached_property
    def identity(self) -> str:
        """Return text that tells this store from every other that this machine can reach."""
        with self._translating_errors(nullcontext()):
            return self._backend.identity()

    def exists(self) -> bool:
        return self.file is None or self.file.exists()

    def revision(self) -> str | None:
        with self.read() as tx:
            return revision_of(tx)

    def read(self) -> AbstractContextManager[Connection]:
        """Open a transaction that sees one consistent snapshot, and never waits for a writer."""
        return self._translating_errors(transaction(self._backend.engine, self._backend.begin_read_sql))

    def write(self) -> AbstractContextManager[Connection]:
        """Open a write transaction. Only one is open at a time on either database, so none needs to lock a row."""
        return self._translating_errors(self._backend.write_transaction(self.hold_seconds))

    def stop_waiting(self) -> None:
        """From now on, give up soon on a lock that another program holds. It is safe to call from a signal handler."""
        self._backend.stop_waiting()

    def autocommit(self) -> AbstractContextManager[Connection]:
        """Open a connection on which each statement commits by itself."""
        return self._translating_errors(transaction(self._backend.engine, None))

    def upgrade(self, target: str = REVISION) -> None:
        """Migrate the store to this revision of the schema."""
        from chainflow.store import migrations

        with self._translating_errors(nullcontext()):
            migrations.upgrade(self._backend, target, self.hold_seconds)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _translating_errors(self, work: AbstractContextManager[_T]) -> Iterator[_T]:
        try:
            with work as value:
                yield value
        except StatementError as error:
            if translated := self._backend.translate_error(error):
                raise translated from error
            raise


def _url(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite", database=str(Path(location).absolute()))
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise BadInput(f"the store's URL cannot be read. Write it like {_EXAMPLES}") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise BadInput(f"the store must be like {_EXAMPLES}, but got {url.set(query={})!r}.")
    return url.set(database=str(Path(str(url.database)).absolute()))


def _backend(url: URL) -> Backend:
    if url.get_backend_name() == "sqlite":
        return Sqlite(url)
    try:
        from chainflow.store.backends.postgres import Postgres
    except ImportError:
        raise BadInput(
            "a PostgreSQL store needs psycopg. Install chainflow with its extra: chainflow[postgres]"
        ) from None
    return Postgres(url)
