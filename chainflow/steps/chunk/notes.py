"""Name the notes that a chunk step keeps in its step context, for a restart to read."""

from typing import Any

from chainflow.definitions.chunk_kinds import FILE_KINDS

# These keys hold the connection that has the checkpoint; the step's fingerprint and whether it may have written
# rows; and the name that a part's checkpoint is stored under, if that is not the part's own name.
CHECKPOINT_NOTE = "chainflow_ledger"
WORK_NOTE = "chainflow_work"
ROW_NOTE = "chainflow_row"
# The drafts that have been published, among those that are converted, packed or sent to a server.
PUBLISHED_NOTE = "chainflow_published"
# The aspect of a fingerprint that names the writer.
WRITER = "the writer"
# What stands between the writers of a list, there and in a checkpoint's route.
BETWEEN_WRITERS = " + "


def names_only_files(writers: str) -> bool:
    return FILE_KINDS.issuperset(writers.split(BETWEEN_WRITERS))


def is_range(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() == {"low", "high"}
