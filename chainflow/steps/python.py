"""Load and call a user's `module:function`."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

from chainflow.protocols.errors import StepFailed, suggest
from chainflow.protocols.states import CANNOT_EXECUTE, NOT_FOUND
from chainflow.steps.context import StepContext


class FunctionCall(NamedTuple):
    """This is the work of a `python` step."""

    reference: str
    args: Mapping[str, Any] = {}

    def perform(self, context: StepContext) -> Any:
        function = load_function(self.reference)
        # Other callables may be unhashable, or made anew for each step.
        check = _function_takes_an_argument if isinstance(function, FunctionType) else _takes_an_argument
        if self.args:
            result = self._call_with_args(function, context)
        else:
            result = function(context) if check(function) else function()
        if inspect.iscoroutine(result):
            import asyncio

            return asyncio.run(result)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise StepFailed(
                f"{self.reference} yields, so calling it did nothing. Use return.", CANNOT_EXECUTE
            )
        return result

    def _call_with_args(self, function: Callable[..., Any], context: StepContext) -> Any:
        """Give the context to a parameter of that name or type, or else to a first one that has no other value."""
        try:
            signature = inspect.signature(function)
        except ValueError:  # Some functions that are written in C have none.
            return function(**self.args)
        named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        takers = [p for p in named if p.name == "context" or "StepContext" in str(p.annotation)]
        takers += [p for p in named[:1] if p.default is p.empty and not takers]
        taker = next((p for p in takers if p.name not in self.args), None)
        first = [context] if taker and taker.kind is taker.POSITIONAL_ONLY else []
        keywords = {**self.args, **({taker.name: context} if taker and not first else {})}
        try:
            signature.bind_partial(
                *first, **keywords
            )  # So that a misspelling is named before what it leaves out.
            signature.bind(*first, **keywords)
        except TypeError as error:
            message = f"'args' do not fit {self.reference}({', '.join(signature.parameters)}): {error}."
            raise StepFailed(message, CANNOT_EXECUTE) from None
        return function(*first, **keywords)


def load_function(reference: str) -> Callable[..., Any]:
    """Import the function that `module:function` names. Raises StepFailed if there is none."""
    module, _, path = reference.partition(":")
    try:
        found: Any = sys.modules.get(module) or importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        message = (
            f"there is no module '{module}'. Put it in the workspace or beside the chain file, or install it."
        )
        raise StepFailed(message, NOT_FOUND) from None
    for name in path.split("."):
        if not callable(getattr(found, name, None)) and (name == path or not hasattr(found, name)):
            known = [key for key, value in vars(found).items() if callable(value) and key[0] != "_"]
            where = getattr(found, "__file__", module)
            raise StepFailed(
                f"{where} has no function '{name}'. {suggest(name, known, 'functions')}", NOT_FOUND
            )
        found = getattr(found, name)
    return found  # type: ignore[no-any-return]


def _takes_an_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True


_function_takes_an_argument = lru_cache(maxsize=256)(_takes_an_argument)
