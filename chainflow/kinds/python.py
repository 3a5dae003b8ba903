"""A `python` step calls a function."""

from typing import TYPE_CHECKING

from chainflow.definitions.fields import Function
from chainflow.kinds.base import Access, Render, StepKind

if TYPE_CHECKING:
    from chainflow.steps.task import Work


class PythonKind(StepKind[str]):
    schema = Function
    description = "module:function"
    takes = ("env",)

    def work(self, render: Render) -> "Work":
        from chainflow.steps.python import FunctionCall

        return FunctionCall(self.value)

    def access(self) -> Access:
        return Access(functions=(self.value,))
