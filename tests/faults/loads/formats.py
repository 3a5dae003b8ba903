"""Make and read a load's fixed-width and Parquet files, without chainflow's own code for them."""

from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from tests.faults.loads.databases import plain

_WIDTH = 40
FIXED_INPUT = {"header_line": 1, "trailer": r"TRAILER (?P<rows>\d+) (?P<n>\d+)"}
FROM_TRAILER = {"rows": "{{ trailer.rows }}", "sum": {"n": "{{ trailer.n }}"}}


def positions(columns):
    return {name: f"{place * _WIDTH + 1}-{(place + 1) * _WIDTH}" for place, name in enumerate(columns)}


def write_fixed(path, rows):
    records = [
        "".join(str("" if v is None else plain(v)).ljust(_WIDTH) for v in row.values()) for row in rows
    ]
    trailer = f"TRAILER {len(rows):06} {sum(row['n'] for row in rows):09}"
    path.write_bytes("\r\n".join(["HEADER", *records, trailer, "\x1a"]).encode())


def read_fixed(path, columns):
    records = path.read_bytes().decode().split("\n")[:-1]
    assert all(len(record) == _WIDTH * len(columns) for record in records)
    return [{name: r[at * _WIDTH :][:_WIDTH].strip() for at, name in enumerate(columns)} for r in records]


def write_parquet(path, rows):
    def stored(column, value):
        # In SQLite a decimal key is text, which trailing zeros would make another key.
        is_text = isinstance(value, UUID) or (isinstance(value, Decimal) and column != "price")
        return plain(value) if is_text else value

    rows = [{column: stored(column, value) for column, value in row.items()} for row in rows]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)


def read_parquet(path):
    return pq.ParquetFile(path).read().to_pylist()
