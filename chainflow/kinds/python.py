"""A `python` step calls a function."""

from typing import TYPE_CHECKING

from chainflow.definitions.fields import Function
from chainflow.definitions.model import texts_in
from chainflow.kinds.base import Access, Renderer, StepKind

if TYPE_CHECKING:
    from chainflow.steps.task import Work


class PythonKind(StepKind[str]):
    schema = Function
    description = "module:function"
    takes = ("env", "cwd", "args")
    advice = {"venv": "A function runs in chainflow's own Python. Remove it, or make this a 'run' step."}

    def work(self, render: Renderer) -> "Work":
        from chainflow.steps.python import FunctionCall

        return FunctionCall(self.value, render.evaluate(self.options.args))

    def access(self) -> Access:
        return Access(
            functions=(self.value,), text=" ".join(text for _, text in texts_in(self.options.args, ()))
        )
