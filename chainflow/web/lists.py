"""Read a list's filter from the address, and make the addresses of its other pages."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from flask import Response, jsonify, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import Environment

from chainflow.api.lists.query import ListQuery, state_label
from chainflow.api.numbered_pages import PagePosition
from chainflow.api.serialize import to_json
from chainflow.protocols.errors import BadInput
from chainflow.protocols.text import unescape
from chainflow.web.http_errors import http_status


def configure_environment(environment: Environment) -> None:
    """Add what `filters.html` calls."""
    environment.globals.update(address_with=address_with, is_filtered=is_filtered)
    environment.filters["state_label"] = state_label
    environment.tests["iso_date"] = re.compile(r"\d{4}-\d\d-\d\d").fullmatch


def is_filtered() -> bool:
    return any(
        value for key, value in request.args.items(multi=True) if key not in ("page", "limit", "before")
    )


def list_query() -> ListQuery:
    return ListQuery({key: list(map(unescape, values)) for key, values in request.args.lists()})


def address_with(**changed: object) -> str:
    """Return the address of this page with other values for some keys. None leaves a key out."""
    kept = [(key, value) for key, value in request.args.items(multi=True) if value and key not in changed]
    query = urlencode([*kept, *((key, value) for key, value in changed.items() if value is not None)])
    return request.base_url.removeprefix(request.host_url.rstrip("/")) + (f"?{query}" if query else "")


def render_list(template: str, read: Callable[[], object], **values: Any) -> ResponseReturnValue:
    """Render what `read` returns as `found`."""
    return render_filtered(template, lambda: {"found": read()}, **values)


def render_filtered(template: str, read: Callable[[], dict[str, Any]], **values: Any) -> ResponseReturnValue:
    """Render the variables that `read` returns. A wrong filter is shown beside its form, to be corrected."""
    try:
        found, mistake, status = read(), None, 200
    except BadInput as error:
        found, mistake, status = {"found": None}, str(error), http_status(error)
    return render_template(template, mistake=mistake, **found, **values), status


def json_page(rows: list[Any], position: PagePosition, asked: int) -> Response:
    """Answer with one numbered page. Past the end it is empty, so that a program's loop ends."""
    has_more = asked < position.pages
    return json_list(rows if asked <= position.pages else [], page=asked + 1 if has_more else None)


def json_list(rows: list[Any], **following: int | None) -> Response:
    """Answer with a list. If there is more, a header has the address of the next page."""
    response = jsonify(to_json(rows))
    if any(following.values()):
        response.headers["Link"] = f'<{address_with(**following)}>; rel="next"'
    return response
