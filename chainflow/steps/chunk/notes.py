"""What a chunk step notes in its step context, for a restart to read."""

from typing import Any

# Keys in a step's context. They say which connection holds its ledger; what its fingerprint is and whether it may
# have written rows; and the name of a part's row in the ledger, if that is not the part's own name.
CHECKPOINT_NOTE = "chainflow_ledger"
WORK_NOTE = "chainflow_work"
ROW_NOTE = "chainflow_row"

# The aspect of a fingerprint that names the writer.
WRITER = "the writer"
FILE_KINDS = ("csv", "jsonl")


def is_range(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() == {"low", "high"}
