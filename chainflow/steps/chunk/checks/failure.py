"""Word the failure of a check on a whole load, with what the target holds by then."""

from chainflow.protocols.errors import StepFailed, counted
from chainflow.steps.chunk.checkpoints.repository import Checkpoint
from chainflow.steps.chunk.errors import CannotResume
from chainflow.steps.chunk.options import ChunkOptions, WriterOptions


def load_failure(problem: str, advice: str, work: ChunkOptions, committed: Checkpoint) -> StepFailed:
    """Build the error. Once a chunk is committed, it is one to which `run_step` adds how to start over."""
    message = " ".join([problem, *(_contents(target, committed.write) for target in work.targets), advice])
    return CannotResume(message) if committed.read else StepFailed(message)


def _contents(target: WriterOptions, written: int) -> str:
    if target.traits.is_file:
        return f"{target.subject} was not written."
    places = {"table": f"the table {target.subject}", "query": f"the connection {target.connection}"}
    place = places.get(target.traits.subject, target.subject)
    if not written:
        return f"No row is committed to {place}."
    return f"It has committed {counted(written, 'row')} to {place}."
