"""Hold a chunk step's options as plain values, with templates rendered. `definitions.chunk` explains each."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from chainflow.definitions.chunk_kinds import READERS, WRITERS, ChunkIoKind
from chainflow.definitions.skip_share import SkipShare


class FixedField(NamedTuple):
    """A column of a fixed-width record. Its positions count from 1, and include the last."""

    name: str
    first: int
    last: int
    decimals: int | None = None
    sign: str | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.first}{f'-{self.last}' if self.width > 1 else ''})"

    @property
    def width(self) -> int:
        return self.last - self.first + 1

    @property
    def is_number(self) -> bool:
        return self.decimals is not None or self.sign is not None


@dataclass(frozen=True)
class _IoOptions:
    kind: str
    # The file, table, query or function, and whether its template mentions the partition.
    subject: str
    is_per_part: bool = False
    connection: str | None = None
    encoding: str = "utf-8"
    # For fixed-width records.
    fields: tuple[FixedField, ...] = ()
    record_length: int | None = None
    line_ending: str | None = None
    positions: str | None = None

    @property
    def full_length(self) -> int:
        return self.record_length or max(each.last for each in self.fields)

    @property
    def traits(self) -> ChunkIoKind:
        raise NotImplementedError


@dataclass(frozen=True)
class ReaderOptions(_IoOptions):
    """The options under a step's `read`."""

    key: tuple[str, ...] = ()
    delimiter: str | None = None
    quote: str | None = None
    header_line: int | None = None
    names: tuple[str, ...] = ()
    trailer: str | None = None
    trimmed: bool = False
    rename: Mapping[str, str] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    date_format: str | None = None

    @property
    def traits(self) -> ChunkIoKind:
        return READERS[self.kind]


@dataclass(frozen=True)
class WriterOptions(_IoOptions):
    """The options under a step's `write`."""

    upsert_on: tuple[str, ...] = ()
    must_match: bool = True
    columns: tuple[str, ...] = ()
    delimiter: str = ","
    escape_formulas: bool = True
    header: str | None = None
    # The reader's `types`, for a file whose schema needs a type even for a column without values.
    input_types: Mapping[str, str] = field(default_factory=dict)

    @property
    def traits(self) -> ChunkIoKind:
        return WRITERS[self.kind]

    @property
    def is_idempotent(self) -> bool:
        """Tell whether a second load of the same items replaces the first, instead of adding to it."""
        return self.traits.is_file or bool(self.upsert_on)


class FaultTolerance(NamedTuple):
    """The options of the skip policy and the retry policy."""

    skip_limit: int | SkipShare
    skip_on: tuple[str, ...] | None
    retry_on: tuple[str, ...]
    max_attempts: int
    retry_delay: float


class ExpectedTotal(NamedTuple):
    """One of the control totals under a step's `expect`."""

    # The column that is summed, or None for the number of rows.
    column: str | None
    # If it reads the trailer, it is still a template.
    figure: str
    reads_trailer: bool
    # Whether it came from a parameter or another step.
    is_rendered: bool = False

    def __str__(self) -> str:
        return "the number of rows" if self.column is None else f"the sum of {self.column}"


@dataclass(frozen=True)
class ChunkOptions:
    """All the options of one chunk step."""

    source: ReaderOptions
    process: str | None
    targets: tuple[WriterOptions, ...]
    size: int
    tolerance: FaultTolerance
    totals: tuple[ExpectedTotal, ...] = ()

    @property
    def connection(self) -> str | None:
        """Return the one connection of the writers, which also has the checkpoints."""
        return next((target.connection for target in self.targets if target.connection), None)

    @property
    def is_idempotent(self) -> bool:
        return all(target.is_idempotent for target in self.targets)

    @property
    def is_transactional(self) -> bool:
        """Tell whether the rows in a database, and whatever else is written, last only if their checkpoint does."""
        traits = [target.traits for target in self.targets]
        return any(each.is_transactional for each in traits) and all(each.can_undo for each in traits)

    @property
    def only_copies_to_csv(self) -> bool:
        """Tell whether the values go straight to CSV files that can hold any, and nothing else looks at them."""
        has_sums = any(total.column is not None for total in self.totals)
        return not (self.process or self.source.types or has_sums) and all(
            target.kind == "csv" and codecs.lookup(target.encoding).name.startswith("utf")
            for target in self.targets
        )

    @property
    def can_undo(self) -> bool:
        """Tell whether some of a failed chunk is undone, so that it must be retried as a whole."""
        return any(target.traits.can_undo for target in self.targets)
