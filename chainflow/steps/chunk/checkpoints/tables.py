"""Define the two tables that hold checkpoints and rejects, in a form that suits each database."""

import hashlib
import re
from typing import Any
from urllib.parse import unquote

from sqlalchemy import BigInteger, Column, MetaData, String, Table, Text, Unicode
from sqlalchemy.types import TypeEngine

from chainflow.protocols.text import escape, unescape

# These compare text exactly, and take it at any length in a key.
_EXACT_DATABASES = ("sqlite", "postgresql")
# With the epoch, it fits the longest key of SQL Server and of InnoDB.
_LONGEST_PART = 600


def _short(length: int) -> TypeEngine[str]:
    return String(length).with_variant(Text(), *_EXACT_DATABASES)


# MySQL chooses the kind of TEXT by the length, and this gives LONGTEXT.
_LONG = Text().with_variant(Text(2**29), "mysql", "mariadb").with_variant(Unicode(), "mssql")
# Oracle stores empty text as NULL, so a column that may be empty allows that.
_OPTIONS: dict[str, Any] = {
    f"{database}_{option}": value
    for database in ("mysql", "mariadb")
    for option, value in {"engine": "InnoDB", "charset": "utf8mb4", "collate": "utf8mb4_bin"}.items()
}
_metadata = MetaData()

checkpoints = Table(
    "chainflow_checkpoints",
    _metadata,
    Column("epoch", _short(100), primary_key=True),
    Column("part", _short(_LONGEST_PART), primary_key=True),
    Column("chain", _LONG, nullable=False),
    Column("step", _LONG, nullable=False),
    Column("token", _short(32), nullable=False),
    Column("skipped", BigInteger, nullable=False),
    Column("state", _LONG),
    Column("saved_at", _short(32), nullable=False),
    **_OPTIONS,
)
rejects = Table(
    "chainflow_rejects",
    _metadata,
    Column("epoch", _short(100), primary_key=True),
    Column("part", _short(_LONGEST_PART), primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("run", BigInteger, nullable=False),
    Column("stage", _short(32), nullable=False),
    Column("reason", _LONG),
    Column("source", _LONG),
    Column("line", BigInteger),
    Column("content", _LONG),
    Column("layout", _LONG),
    **_OPTIONS,
)


def part_key(part: str, database: str) -> str:
    """Return a part's name as it is stored, so that no collation takes two names for one. It is a stored format."""
    if database in _EXACT_DATABASES:
        return escape(part, keep_nul=database == "sqlite")
    # Others may ignore case, accents and trailing spaces, and Oracle has no empty text.
    key = "/" + re.sub(r"[^a-z0-9_.-]+", lambda found: "%" + found[0].encode().hex("%"), escape(part))
    if len(key) <= _LONGEST_PART:
        return key
    return f"{key[: _LONGEST_PART - 40]}...{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def part_name(key: str, database: str) -> str:
    return unescape(key if database in _EXACT_DATABASES else unquote(key[1:]))
