"""Turn our errors into HTTP statuses, and read the arguments of a request that may cause them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from flask import abort, request

from chainflow.protocols.errors import BadInput, ChainflowError, Forbidden, InvalidDefinition, Refused
from chainflow.protocols.wording import Surface, worded_for


def http_status(error: ChainflowError) -> int:
    if isinstance(error, Forbidden):
        return 403
    if isinstance(error, Refused | InvalidDefinition):
        return 409
    return 400 if isinstance(error, BadInput) else 503


@contextmanager
def or_not_found() -> Iterator[None]:
    """Answer 404 to bad input. Use it around the look-up of what the address names."""
    try:
        with worded_for(Surface.HTTP_API if "api" in request.blueprints else Surface.PAGE):
            yield
    except InvalidDefinition:
        raise
    except BadInput as error:
        abort(404, str(error))


def int_argument(name: str) -> int | None:
    """Read an optional whole number from the query string."""
    text = request.args.get(name, "")
    if text and not (text.isdecimal() and len(text) < 19):
        raise BadInput(f"'{name}' is a whole number, not '{text[:60]}'.")
    return int(text) if text else None


def read_delays(texts: Iterable[str]) -> dict[str, str]:
    """Read the delays that a plan is to suppose, by the name of their chain."""
    delays: dict[str, str] = {}
    for text in texts:
        chain, equals, span = text.partition("=")
        if not equals or delays.setdefault(chain, span) != span:
            raise BadInput(f"'delay' is like ingest=2h, once for each chain, but got {text!r:.80}.")
    return delays
