"""Register the kinds of reader and writer of a `chunk` step, each with its class and its traits.

A kind's name is its key under `read` or `write`. Its class is imported only in the process that runs the step.
"""

from typing import Literal, NamedTuple


class ChunkIoKind(NamedTuple):
    """Describes a reader or a writer to the code that must not import it."""

    # The class, or a function that chooses one, as module:name below `chainflow.steps.chunk`.
    factory: str
    # What the value of the kind's key is. A query is never rendered as a template.
    subject: Literal["file", "table", "query", "function"]
    # The options that it cannot do without, and those that it takes besides.
    needs: tuple[str, ...] = ()
    takes: tuple[str, ...] = ()
    # For a reader: what its position in a checkpoint holds.
    resumes_by: Literal["lines", "records", "key", "count"] = "count"
    # For a writer: whether a failed chunk leaves no trace, and whether rows commit with the checkpoint.
    can_undo: bool = True
    is_transactional: bool = False
    # The extra of chainflow that installs its library, and that library's module.
    extra: str | None = None
    library: str | None = None

    @property
    def is_file(self) -> bool:
        return self.subject == "file"


_CSV_INPUT = ("encoding", "delimiter", "quote", "header_line", "names", "trailer")
_CSV_OUTPUT = ("encoding", "delimiter", "escape_formulas", "columns")
_FIXED = ("encoding", "record_length", "line_ending", "positions")

READERS = {
    "csv": ChunkIoKind("readers.csv.reader:CsvReader", "file", takes=_CSV_INPUT, resumes_by="lines"),
    "jsonl": ChunkIoKind(
        "readers.jsonl:JsonLinesReader", "file", takes=("encoding", "trailer"), resumes_by="lines"
    ),
    "fixed": ChunkIoKind(
        "readers.fixed.reader:FixedWidthReader",
        "file",
        ("columns",),
        (*_FIXED, "header_line", "trailer", "trimmed"),
        resumes_by="records",
    ),
    "parquet": ChunkIoKind(
        "readers.parquet.reader:ParquetReader",
        "file",
        resumes_by="records",
        extra="parquet",
        library="pyarrow",
    ),
    "python": ChunkIoKind("user_code:PythonReader", "function"),
    "sql": ChunkIoKind("readers.sql.reader:SqlReader", "query", ("connection", "key"), resumes_by="key"),
    "table": ChunkIoKind("readers.sql.reader:SqlReader", "table", ("connection", "key"), resumes_by="key"),
}
WRITERS = {
    "table": ChunkIoKind(
        "writers.table_choice:table_writer",
        "table",
        ("connection",),
        ("upsert_on", "columns"),
        is_transactional=True,
    ),
    "sql": ChunkIoKind(
        "writers.sql:SqlWriter", "query", ("connection",), ("must_match",), is_transactional=True
    ),
    "csv": ChunkIoKind("writers.files:CsvWriter", "file", takes=_CSV_OUTPUT),
    "jsonl": ChunkIoKind("writers.files:JsonLinesWriter", "file", takes=("encoding", "columns")),
    "fixed": ChunkIoKind("writers.fixed:FixedWidthWriter", "file", ("columns",), (*_FIXED, "header")),
    "parquet": ChunkIoKind(
        "writers.parquet.writer:ParquetWriter", "file", takes=("columns",), extra="parquet", library="pyarrow"
    ),
    "python": ChunkIoKind("user_code:PythonWriter", "function", can_undo=False),
}
FILE_KINDS = {name for kinds in (READERS, WRITERS) for name, kind in kinds.items() if kind.is_file}
