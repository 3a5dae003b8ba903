"""Define what all requests share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Self

from flask import request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from chainflow.api.catalog import find_chain, find_job
from chainflow.api.context import Context
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.wording import Surface, worded_for
from chainflow.web import access
from chainflow.web.http_errors import or_not_found

Steps = Annotated[list[str], Field(description="`outer.inner` names a step of a nested chain.")]
Params = dict[str, str | bool | int | float]
WAIVE = "The needs to go without, each CHAIN or CHAIN:DATE. It wants a reason."


def _without_description(schema: dict[str, Any]) -> None:
    schema.pop("description", None)


class ActionRequest(BaseModel):
    """Holds what every request may give."""

    # The titles are published in the OpenAPI document, and the docstrings are not.
    model_config = ConfigDict(extra="forbid", frozen=True, json_schema_extra=_without_description)

    reason: str | None = Field(
        None, max_length=1000, pattern=r"^[^\x00]*$", description="For the audit trail."
    )
    plan: bool = Field(False, description="Do nothing, but say what would be acted on, and give a `guard`.")
    guard: str | None = Field(
        None, description="From a `plan`. Refuse the action if what that showed has changed."
    )

    @classmethod
    def read(cls, given: Mapping[str, Any] | bytes) -> Self:
        try:
            return cls.model_validate_json(given) if isinstance(given, bytes) else cls.model_validate(given)
        except ValidationError as error:
            problems = " ".join(
                f"{'.'.join(map(str, e['loc'])) or 'the body'}: {e['msg']}." for e in error.errors()
            )
        names = sorted(cls.model_fields, key=lambda name: name in ("plan", "guard"))
        keys = ", ".join(cls.model_fields[name].alias or name for name in names)
        raise BadInput(problems if isinstance(given, Mapping) else f"{problems} The keys are: {keys}.")


@contextmanager
def acting(surface: Surface) -> Iterator[Context]:
    """Begin an action: word its messages, refuse a query string, and yield the context for its use case."""
    with worded_for(surface):
        if request.method == "POST" and request.args:
            where = "its form" if surface is Surface.PAGE else 'its JSON body, like {"plan": true}'
            raise BadInput(
                f"an action takes nothing in its address, so nothing was done. Leave out"
                f" {listing([repr(key[:60]) for key in request.args])}, or give that in {where}."
            )
        yield access.api_context()


def find_target(context: Context, kind: str, name: str) -> str:
    """Return what to run for the chain or job that an address names, or answer 404."""
    with or_not_found():
        if kind == "job":
            return find_job(context, name).name
        return str(context.folder.root / find_chain(context, name).file)
