"""A `notify` step sends a message."""

from chainflow.definitions.notifications import Message, MessageField
from chainflow.kinds.base import Access, StepKind


class NotifyKind(StepKind[Message]):
    schema = MessageField
    handler = "notify"

    def access(self) -> Access:
        return Access()  # A rehearsal delivers no message.
