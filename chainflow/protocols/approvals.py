"""The records of what people are asked to approve, and of what they decide."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from chainflow.protocols.people import name_key

# The operations in the audit trail. No purge removes their entries.
APPROVE, REJECT, VOID = "APPROVE", "REJECT", "VOID_APPROVAL"
# The note of a step that is SCHEDULED for this reason, and not for want of a slot.
HASHING_NOTE = "hashing its files"


class DecisionKind(StrEnum):
    APPROVED = "approved"
    REJECTED = "rejected"


def people_of(group: str, count: int) -> str:
    return f"{count} {'person' if count == 1 else 'people'} of {group}"


class HashedFile(NamedTuple):
    path: str
    size: int
    sha256: str


class ApprovalTerms(NamedTuple):
    """What is to be approved, and by whom. A decision counts for exactly this."""

    by: str
    needed: int
    text: str
    files: Sequence[HashedFile]

    @property
    def fingerprint(self) -> str:
        terms = [name_key(self.by), self.needed, self.text, self.files]
        return hashlib.sha256(json.dumps(terms).encode()).hexdigest()

    def change_from(self, before: "ApprovalTerms") -> str:
        """Say what differs from terms with another fingerprint."""
        if changed := [file.path for file in self.files if file not in before.files]:
            return f"{changed[0]} has changed"
        if self.text != before.text:
            return "the text has changed"
        return "the step's 'by', 'count' or 'files' has changed"


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    """One asking. An attempt has a new one whenever its terms change."""

    id: int = 0
    # The same for a step in all the runs of an instance, until that is redone from nothing.
    step_key: str
    # Whoever has started a run of this instance, the outermost, may not decide.
    root_instance_id: int
    run_id: int
    chain_name: str
    params: dict[str, str]
    step_name: str
    attempt: int
    terms: ApprovalTerms
    asked_at: datetime


@dataclass(frozen=True, kw_only=True)
class DecisionRecord:
    id: int = 0
    request: ApprovalRequest
    person: str
    # `people` had an entry for them, as opposed to the provider's claims vouching for them.
    was_listed: bool
    decision: DecisionKind
    reason: str | None
    decided_at: datetime
    void_reason: str | None = None
