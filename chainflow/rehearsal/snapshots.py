"""Take checksums of all the rehearsal's tables and files, to tell whether a step has changed them."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from chainflow.connections.locations import read_url, sqlite_file
from chainflow.connections.sqlite_clones import is_side_file
from chainflow.protocols.errors import counted, listing
from chainflow.rehearsal.sandbox import Sandbox
from chainflow.rehearsal.tables import Databases, TableName, TableReader


class Checksum(NamedTuple):
    """This sums up one table or file: its size in rows or bytes, and digests of its content."""

    unit: str
    size: int
    digest: object
    by_column: Mapping[str, int] = {}


# By what a person calls the table or the file.
DataSnapshot = dict[str, Checksum]


def take_snapshot(databases: Databases, sandbox: Sandbox) -> DataSnapshot:
    """Return a checksum of every table and file. Snapshots can be compared only within one process."""
    snapshot: DataSnapshot = {}
    for connection in databases.urls:
        with databases.open(connection) as database:
            snapshot |= {
                f"table {connection}.{name}": _table_checksum(database, name) for name in database.tables()
            }
    for label, file in plain_files(databases, sandbox):
        with suppress(OSError):
            snapshot[f"file {label}"] = _file_checksum(file)
    return snapshot


def plain_files(databases: Databases, sandbox: Sandbox) -> Iterator[tuple[Path | str, Path]]:
    """Yield each regular file in the sandbox that is not a connection's, after the real one's path or URL."""
    urls = (read_url(url, databases.root) for url in databases.urls.values())
    as_tables = {sqlite_file(url, databases.root) for url in urls if url.get_backend_name() == "sqlite"}
    for label, file in _files(sandbox):
        with suppress(OSError):
            if file.is_file() and not (file in as_tables or file.is_symlink() or is_side_file(file)):
                yield label, file
    for file in filter(Path.is_file, sandbox.remote.rglob("*")):
        yield str(file.relative_to(sandbox.remote)).replace("/", "://", 1), file


def changes(first: DataSnapshot, second: DataSnapshot) -> Iterator[str]:
    """Describe each difference between two snapshots."""
    for name in sorted(first.keys() | second.keys()):
        before, after = first.get(name), second.get(name)
        if before is None or after is None:
            yield f"{name} {'appeared' if after else 'was removed'}"
        elif before.size != after.size:
            yield f"{name} went from {before.size:,} to {counted(after.size, after.unit)}"
        elif before.digest != after.digest:
            columns = [
                column for column, sum in after.by_column.items() if before.by_column.get(column) != sum
            ]
            yield f"{name} changed" + (f" in {listing(columns)}" if columns else "")


def _table_checksum(database: TableReader, name: TableName) -> Checksum:
    """Sum the hashes of a table's rows, so that their order does not matter."""
    count, digest, by_column = 0, 0, Counter[str]()
    for batch in database.batches(name):
        texts = {column: list(map(repr, values)) for column, values in batch.items()}
        rows = list(map("\0".join, zip(*texts.values(), strict=True)))
        count, digest = count + len(rows), digest + sum(map(hash, rows))
        by_column.update({column: sum(map(hash, values)) for column, values in texts.items()})
    return Checksum("row", count, digest, by_column)


def _file_checksum(file: Path) -> Checksum:
    with file.open("rb") as stream:
        return Checksum("byte", file.stat().st_size, hashlib.file_digest(stream, "sha256").digest())


def _files(sandbox: Sandbox) -> Iterator[tuple[Path, Path]]:
    """Yield each file in the sandbox, after the real one's path."""
    for top, real_top in ((sandbox.folder.root, Path()), (sandbox.outside, Path("/"))):
        for folder, folders, names in os.walk(top):
            folders[:] = set(folders) - {sandbox.folder.state.name, "__pycache__"}
            for file in (Path(folder, name) for name in names):
                yield real_top / file.relative_to(top), file
