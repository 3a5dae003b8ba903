"""A chunk step's definition as plain values, with its templates filled in. `definitions.chunk` explains them."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReaderOptions:
    kind: str
    subject: str
    connection: str | None = None
    key: tuple[str, ...] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str | None = None
    header_line: int | None = None
    names: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    date_format: str | None = None
    # Whether the subject's template mentions the partition.
    is_per_part: bool = False


@dataclass(frozen=True)
class WriterOptions:
    kind: str
    subject: str
    connection: str | None = None
    upsert_on: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    encoding: str = "utf-8"
    delimiter: str = ","
    escape_formulas: bool = True
    # Whether the subject's template mentions the partition.
    is_per_part: bool = False


@dataclass(frozen=True)
class FaultTolerance:
    skip_limit: int
    skip_on: tuple[str, ...] | None
    retry_on: tuple[str, ...]
    max_attempts: int
    retry_delay: float
