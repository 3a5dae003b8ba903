"""Define the readers and the writers of a `chunk` step."""

import re
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    model_validator,
)

from chainflow.definitions import fixed as fixed_width
from chainflow.definitions.chunk_fields import (
    Columns,
    ColumnType,
    DateFormat,
    Delimiter,
    Encoding,
    Query,
    Quote,
    WrittenColumns,
)
from chainflow.definitions.chunk_kinds import READERS, WRITERS, ChunkIoKind
from chainflow.definitions.fields import (
    Connection,
    FileName,
    Function,
    Template,
    Text,
)
from chainflow.definitions.fixed import FixedColumns, LineEnding, PositionUnit, RecordLength
from chainflow.definitions.model import Mistake, Model
from chainflow.definitions.sql.checks import check_writer
from chainflow.definitions.totals import Trailer


class ModelWithHints(Model):
    """Answers a key from another tool with a hint, where our closest spelling would mean something else."""

    hints: ClassVar[dict[str, str]] = {}

    @classmethod
    def hints_beside(cls, keys: Collection[str]) -> dict[str, str]:
        return cls.hints

    @model_validator(mode="before")
    @classmethod
    def _has_no_foreign_key(cls, given: Any) -> Any:
        hints = cls.hints_beside(given) if isinstance(given, dict) else {}
        if hints and (key := next((key for key in given if key in hints), None)):
            raise Mistake(f"unknown key '{key}'. {hints[key]}", key)
        return given


class _ReaderOrWriter(ModelWithHints):
    """A reader or a writer: one key says which kind, and the others are that kind's options."""

    role: ClassVar[str]
    kinds: ClassVar[dict[str, ChunkIoKind]]
    # The options that only some kinds take, in the order in which they are checked.
    restricted: ClassVar[tuple[str, ...]]

    @property
    def kind(self) -> str:
        return next(kind for kind in self.kinds if kind in self.model_fields_set)

    @property
    def subject(self) -> str:
        """Return the file, table, query or function that is read or written."""
        return str(getattr(self, self.kind))

    def __str__(self) -> str:
        return f"{self.kind} {' '.join(self.subject.split())}"

    @model_validator(mode="before")
    @classmethod
    def _is_no_bare_function(cls, given: Any) -> Any:
        if isinstance(given, str) and re.fullmatch(r"[\w.]+:\w+", given):
            raise ValueError(f"for your own code, write {cls.role}: {{python: {given!r}}}.")
        return given

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        given = self.model_fields_set
        if len(given.intersection(self.kinds)) != 1:
            raise Mistake(f"'{self.role}' takes exactly one of: {', '.join(self.kinds)}.")
        for key in self.kinds[self.kind].needs:
            if key not in given:
                raise Mistake(f"to {self.role} with '{self.kind}', add the key '{key}'.", self.kind)
        for key in filter(given.__contains__, self.restricted):
            takers = [name for name, kind in self.kinds.items() if key in kind.needs + kind.takes]
            if self.kind not in takers:
                raise Mistake(f"'{key}' goes with {' or '.join(takers)}, not {self.kind}. Remove it.", key)
        return self


class Read(_ReaderOrWriter):
    role = "read"
    kinds = READERS
    restricted = (
        *("connection", "key", "delimiter", "quote", "header_line", "names"),
        *("encoding", "trailer", "trimmed"),
        *fixed_width.SHARED_KEYS,
    )
    hints = {
        **dict.fromkeys(("sep", "separator"), 'Write it like delimiter: ";".'),
        **dict.fromkeys(("skip_rows", "skiprows"), "Titles are passed over. If that fails, set header_line."),
        **dict.fromkeys(("quoting", "quotechar"), "If quotes are plain text in the file, write quote: none."),
        "columns": "Use 'types', like {id: int}; 'rename'; or 'names' for a file with no header.",
        "header": "A header is expected. If there is none, list the columns in 'names'.",
        **dict.fromkeys(("footer", "skipfooter", "skip_footer"), "Say how it begins, like trailer: TOTAL."),
        "query": "Write the query as 'sql'.",
        "order_by": "Rows are read in the order of 'key'.",
    }

    csv: FileName | None = Field(None, description="A path from the workspace, or a URL.")
    jsonl: FileName | None = Field(
        None, description="A path from the workspace, or a URL. One JSON object a line."
    )
    fixed: FileName | None = Field(
        None, description="A path from the workspace, or a URL. Fixed-width records."
    )
    parquet: FileName | None = Field(None, description="A path from the workspace, or a URL.")
    sql: Query | None = Field(None, description="One query.")
    table: Template | None = None
    python: Function | None = Field(None, description="module:name of a reader class or a generator.")

    connection: Connection | None = None
    key: Columns = Field((), description="Unique and never NULL. Rows are read in this order.")
    encoding: Encoding = "utf-8"
    delimiter: Delimiter | None = Field(None, description="Default: comma, semicolon, tab or bar, as found.")
    quote: Quote | None = Field(
        None, description="none: quotes are plain text. Default: they enclose values."
    )
    header_line: int | None = Field(None, ge=1, le=1000, description="Default: the first below any title.")
    names: Columns = Field((), description="The columns of a file that has no header.")
    trailer: Trailer | None = Field(None, description="A regular expression for how the last line begins.")
    columns: FixedColumns | None = Field(None, description="Each one's positions, like {id: 1-5}.")
    record_length: RecordLength | None = None
    line_ending: LineEnding | None = None
    positions: PositionUnit | None = None
    trimmed: bool = Field(False, description="Whether any short record only lacks its trailing blanks.")

    rename: dict[str, Text] = Field({}, description="From a column's name in the input to its new name.")
    types: dict[str, ColumnType] = Field({}, description="By column, after renaming.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    date_format: DateFormat | None = Field(None, examples=["%d/%m/%Y"])

    @classmethod
    def hints_beside(cls, keys: Collection[str]) -> dict[str, str]:
        return fixed_width.READ_HINTS if "fixed" in keys else cls.hints

    @model_validator(mode="after")
    def _has_a_sound_record(self) -> Self:
        if self.columns:
            fixed_width.check_record(self.columns, self.record_length, self.positions, self.encoding)
            fixed_width.check_countable(self.line_ending, self.positions)
        return self

    @model_validator(mode="after")
    def _has_one_source_of_names(self) -> Self:
        if self.names and self.header_line:
            raise Mistake("'names' is for a file with no header. To change its names, use 'rename'.", "names")
        return self

    @model_validator(mode="after")
    def _types_the_new_names(self) -> Self:
        for name in self.types:
            if name in self.rename and name not in self.rename.values():
                raise Mistake(
                    f"'types' goes by the new names. Write {self.rename[name]} here.", "types", name
                )
        return self


class Write(_ReaderOrWriter):
    role = "write"
    kinds = WRITERS
    restricted = (
        *("delimiter", "escape_formulas", "upsert_on", "must_match", "encoding", "columns", "header"),
        *fixed_width.SHARED_KEYS,
    )
    hints = {
        **dict.fromkeys(
            ("mode", "key"), "Rows are inserted. To update them too, write it like upsert_on: [id]."
        ),
        **dict.fromkeys(("types", "rename"), "It goes under 'read'."),
    }

    table: Template | None = Field(None, description="NAME or SCHEMA.NAME. It must exist.")
    sql: Annotated[str, AfterValidator(check_writer)] | None = Field(
        None, description="One statement, which is run for each item. :name binds a column or a parameter."
    )
    csv: FileName | None = Field(None, description="A path from the workspace, or a URL.")
    jsonl: FileName | None = Field(None, description="A path from the workspace, or a URL.")
    fixed: FileName | None = Field(
        None, description="A path from the workspace, or a URL. Fixed-width records."
    )
    parquet: FileName | None = Field(None, description="A path from the workspace, or a URL.")
    python: Function | None = Field(None, description="module:name of a writer class or a function.")

    connection: Connection | None = Field(
        None, description="Holds the table, the checkpoints and the rejects."
    )
    upsert_on: Columns = Field((), description="A unique key. A row that has it already is updated.")
    must_match: bool = Field(True, description="An item for which the statement matches no row is bad.")
    columns: WrittenColumns = Field(
        (), description="Write only these. Default: all that the items have. For `fixed`, like {id: 1-5}."
    )
    encoding: Encoding = "utf-8"
    delimiter: Delimiter = ","
    escape_formulas: bool = Field(True, description="Put ' before text that a spreadsheet would calculate.")
    header: Template | None = Field(None, description="The text of a header record.")
    record_length: RecordLength | None = None
    line_ending: LineEnding | None = None
    positions: PositionUnit | None = None

    @model_validator(mode="after")
    def _has_a_sound_record(self) -> Self:
        if isinstance(self.columns, dict):
            fixed_width.check_record(self.columns, self.record_length, self.positions, self.encoding)
        return self

    @property
    def adds_again(self) -> bool:
        """Tell whether a second load of the same items may leave its mark in a database twice."""
        return self.kinds[self.kind].is_transactional and not self.upsert_on
