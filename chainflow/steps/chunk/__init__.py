"""`chunk` steps: read, process and write items, with a commit and a checkpoint for each chunk.

The driver imports only this module and `options`. The rest is loaded in the step's own process.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from chainflow.steps.chunk.options import FaultTolerance, ReaderOptions, WriterOptions

if TYPE_CHECKING:
    from chainflow.definitions.chunk import Chunk, Read, Write
    from chainflow.steps.context import StepContext


@dataclass(frozen=True)
class ChunkWork:
    source: ReaderOptions
    process: str | None
    target: WriterOptions
    size: int
    tolerance: FaultTolerance

    def perform(self, context: "StepContext") -> dict[str, Any]:
        from chainflow.steps.chunk.runner import run_step

        return run_step(self, context)


def work_for(spec: "Chunk", render: Callable[[str], str]) -> ChunkWork:
    from chainflow.templates import names_used

    def options(end: "Read | Write", holder: type[ReaderOptions | WriterOptions]) -> dict[str, Any]:
        same = {field.name: getattr(end, field.name) for field in fields(holder) if hasattr(end, field.name)}
        if end.kind == "sql":
            return same
        return same | {"subject": render(end.subject), "is_per_part": "partition" in names_used(end.subject)}

    return ChunkWork(
        ReaderOptions(**options(spec.read, ReaderOptions)),
        spec.process,
        WriterOptions(**options(spec.write, WriterOptions)),
        spec.size,
        FaultTolerance(
            spec.skip_limit, spec.skip_on, spec.retry_on, spec.max_attempts, spec.retry_delay.total_seconds()
        ),
    )
