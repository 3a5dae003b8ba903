"""Turn a chunk step's definition into work. The driver imports this module, and only the step's process the rest."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from chainflow.steps.chunk.options import (
    ChunkOptions,
    ExpectedTotal,
    FaultTolerance,
    FixedField,
    ReaderOptions,
    WriterOptions,
)
from chainflow.steps.context import StepContext

if TYPE_CHECKING:
    from chainflow.definitions.chunk import Chunk
    from chainflow.definitions.chunk_io import Read, Write

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_SECONDS_BETWEEN_THREAD_SWITCHES = 0.0005


class ChunkWork(ChunkOptions):
    """Performs a chunk step, and loads the code for that only then."""

    def perform(self, context: StepContext) -> dict[str, Any]:
        with _tuned_interpreter():
            from chainflow.steps.chunk.runner import run_step

            return run_step(self, context)


@contextmanager
def _tuned_interpreter() -> Iterator[None]:
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    # By default, the collector would search the imports and every chunk's rows for cycles, several times over.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # By default, each answer of a database would wait 5 ms for the thread that reads ahead.
    sys.setswitchinterval(_SECONDS_BETWEEN_THREAD_SWITCHES)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)


def work_for(spec: "Chunk", render: Callable[[str], str]) -> ChunkWork:
    """Return the step's work, with `render` applied to the names of its input and its output."""
    from chainflow.templates import names_used

    def options(end: "Read | Write", holder: type[ReaderOptions | WriterOptions]) -> dict[str, Any]:
        same = {field.name: getattr(end, field.name) for field in fields(holder) if hasattr(end, field.name)}
        if isinstance(columns := end.columns, dict):
            same["fields"] = tuple(
                FixedField(name, *c.span, c.decimals, c.sign) for name, c in columns.items()
            )
            same |= {"columns": tuple(columns)} if "columns" in same else {}
        if header := same.get("header"):
            same["header"] = render(header)
        if end.kinds[end.kind].subject == "query":
            return same
        return same | {"subject": render(end.subject), "is_per_part": "partition" in names_used(end.subject)}

    def total(column: str | None, figure: str) -> ExpectedTotal:
        if "trailer" in (names := names_used(figure)):
            return ExpectedTotal(column, figure, reads_trailer=True)
        return ExpectedTotal(column, render(figure), reads_trailer=False, is_rendered=bool(names))

    source = ReaderOptions(**options(spec.read, ReaderOptions))
    targets = tuple(
        WriterOptions(**options(writer, WriterOptions), input_types=source.types) for writer in spec.writers
    )
    delay = spec.retry_delay.total_seconds()
    tolerance = FaultTolerance(spec.skip_limit, spec.skip_on, spec.retry_on, spec.max_attempts, delay)
    totals = tuple(total(*each) for each in spec.expect.figures()) if spec.expect else ()
    return ChunkWork(source, spec.process, targets, spec.size, tolerance, totals)
