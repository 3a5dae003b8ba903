"""Adapt users' own readers, processors and writers to the chunk loop."""

import inspect
import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.protocols.states import CANNOT_EXECUTE
from chainflow.steps.chunk.errors import CannotResume
from chainflow.steps.chunk.interfaces import Reader, StepResources, Writer
from chainflow.steps.chunk.items import InputChunk, ItemOrigin, Items, shallow_copy
from chainflow.steps.chunk.options import ReaderOptions, WriterOptions
from chainflow.steps.chunk.values.encoding import describe_item
from chainflow.steps.context import StepContext
from chainflow.steps.python import load_function


def load_item_function(reference: str, context: StepContext) -> Callable[[Any], Any]:
    """Load a function of an item or a list of items, and bind the context if it takes a second argument."""
    function = load_function(reference)
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in tests):
        raise StepFailed(f"{reference} must be a plain function, not async or a generator.", CANNOT_EXECUTE)
    if _accepts(function, 1):
        return function
    if _accepts(function, 2):
        return lambda item: function(item, context)
    raise StepFailed(f"{reference} must take one argument, or two with the context.", CANNOT_EXECUTE)


def takes_context(reference: str) -> bool:
    return not _accepts(load_function(reference), 1)


class PythonReader(Reader):
    """Reads from a user's ItemReader or iterable. An iterable cannot seek, so resuming discards what was read."""

    _instance: Any = None
    _iterator: Iterator[Any] | None = None

    @staticmethod
    def keeps_to_its_part(source: ReaderOptions, partition: Any) -> bool:
        return True

    def open(self, position: Any) -> None:
        self._reference = self._source.subject
        self._instance = _instantiate(load_function(self._reference), self._resources.context)
        self._done = position["done"] if position else 0
        if hasattr(self._instance, "__iter__"):
            self._iterator = iter(self._instance)
            if sum(1 for _ in islice(self._iterator, self._done)) < self._done:
                raise CannotResume(
                    f"{self._reference} must again begin with the {self._done:,} items it gave."
                )
            return
        _require_methods(self._instance, self._reference, "read", "position", "seek")
        if position:
            self._instance.seek(position["at"])

    def read(self, size: int) -> InputChunk:
        before = self._done
        if self._iterator is None:
            found, errors = self._read(size)
            at = self._position()
        else:
            found, errors, at = dict(enumerate(map(shallow_copy, islice(self._iterator, size)))), {}, None
        self._done += len(found) + len(errors)

        def origin(number: int) -> ItemOrigin:
            return ItemOrigin(self._reference, before + number + 1, describe_item(found.get(number)))

        items = Items(list(found.values()), list(found))
        unreadable = [(origin(number), error) for number, error in errors.items()]
        return InputChunk(items, origin, {"done": self._done, "at": at}, self._done, None, unreadable)

    def close(self) -> None:
        instance, self._instance = self._instance, None
        _close(instance)

    def _read(self, size: int) -> tuple[dict[int, Any], dict[int, Exception]]:
        found, errors, classifier = {}, {}, self._resources.classifier
        for number in range(size):
            try:
                if (item := self._instance.read()) is None:
                    break
                found[number] = shallow_copy(item)
            except Exception as error:
                if not classifier.is_caused_by_item(error) or classifier.is_transient(error):
                    raise
                errors[number] = error
        return found, errors

    def _position(self) -> Any:
        position = self._instance.position()
        try:
            return json.loads(json.dumps(position))
        except (TypeError, ValueError) as error:
            raise StepFailed(f"the position of {self._reference} must be a JSON value: {error}.") from None


class PythonWriter(Writer):
    """Passes each chunk to a user's ItemWriter, or to a function that stands for its `write`."""

    _instance: Any = None

    def __init__(self, target: WriterOptions, resources: StepResources) -> None:
        super().__init__(target, resources)
        if inspect.isclass(factory := load_function(target.subject)):
            self._instance = _instantiate(factory, resources.context)
            _require_methods(self._instance, target.subject, "write")
            self._write = self._instance.write
        else:
            self._write = load_item_function(target.subject, resources.context)

    def write(self, items: Items) -> None:
        if items:
            self._write(items.as_objects())

    def close(self) -> None:
        _close(self._instance)


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        pass  # Some built-ins have no signature.
    return True


def _instantiate(factory: Callable[..., Any], context: StepContext) -> Any:
    return factory(context) if _accepts(factory, 1) else factory()


def _require_methods(instance: Any, reference: str, *methods: str) -> None:
    for method in methods:
        found = getattr(instance, method, None)
        if not callable(found) or inspect.iscoroutinefunction(found):
            wanted = ", ".join(f"{name}()" for name in methods)
            message = f"{reference} has no plain method {method}(). It needs: {wanted}."
            raise StepFailed(message, CANNOT_EXECUTE)


def _close(instance: Any) -> None:
    if hasattr(instance, "close"):
        instance.close()
