"""A `chain` step runs another chain, nested in this one."""

from chainflow.kinds.base import Access, StepKind


class NestedChainKind(StepKind[str]):
    schema = str
    description = "A chain's name, or its file's path."
    takes = ("params",)
    handler = "nested"

    def access(self) -> Access:
        return Access()  # The nested chain's steps answer for themselves.
