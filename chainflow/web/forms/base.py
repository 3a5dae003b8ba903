"""Show a form, and carry it out once when it comes back.

A form has two hidden fields: `confirm` is the guard of what it shows, and `form_key` makes it harmless to send twice.
"""

import secrets
import string
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import MultiDict

from chainflow.api.context import Context
from chainflow.api.idempotency import act_once
from chainflow.api.text import one_line
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.guards import guard_of, mark, marks_in
from chainflow.protocols.wording import Control
from chainflow.web import access
from chainflow.web.http_errors import http_status
from chainflow.web.requests.base import ActionRequest

routes = Blueprint("forms", __name__)
routes.before_request(access.require_operator)
form_route = partial(routes.route, methods=["GET", "POST"])

_MOST_WARNINGS = 3
# What a paste brings along unseen: white space, also of other widths or of none.
_PADDING = string.whitespace + "\u00a0\u2007\u2009\u202f\u3000\u200b\u2060\ufeff"


def given() -> MultiDict[str, str]:
    """Return the fields that were sent or, for a form that is being opened, its address has. Each is trimmed."""
    fields = request.form if request.method == "POST" else request.args
    return MultiDict((name, text.strip(_PADDING)) for name, text in fields.items(multi=True))


def common_fields() -> dict[str, Any]:
    """Return the fields of every request. A form that comes without its guard has one that nothing passes."""
    return {"reason": given().get("reason") or None, "guard": request.form.get("confirm", "")}


def prefixed(prefix: str) -> dict[str, str]:
    """Return the fields with this prefix that were filled in, without it."""
    return {
        name.removeprefix(prefix): text for name, text in given().items() if name.startswith(prefix) and text
    }


def guard_for_plan(asked: ActionRequest, guard: str, *more: object) -> str:
    """Tie a plan's guard to what was asked for, so that no other values are confirmed with it."""
    return guard_of([_mark_of(asked, more), guard])


def confirms_its_plan(asked: ActionRequest, *more: object) -> bool:
    return _mark_of(asked, more) in marks_in(asked.guard or "")


def confirm(
    context: Context,
    act: Callable[[], object],
    show: Callable[[ChainflowError | None], ResponseReturnValue],
    back: str,
) -> ResponseReturnValue:
    """Show a form, or carry out the one that was sent. A refusal brings it back, with how things stand now."""
    if request.method != "POST":
        return show(None)
    try:
        return carry_out(context, act, back)
    except ChainflowError as error:
        return show(error)


def carry_out(context: Context, act: Callable[[], object], back: str) -> ResponseReturnValue:
    """Act, unless this very form has, and go to the run that it concerns or else to `back`."""
    fields = sorted(pair for pair in given().items(multi=True) if pair[0] != "csrf")
    answer, is_repeat = act_once(
        context, request.form.get("form_key"), [request.path, fields], act, keeps_refusal=False
    )
    # They travel in the cookie, which has little room.
    flash(one_line(answer["message"], 600), "good")
    if is_repeat:
        flash("This form had been sent before. That is its first answer, and nothing was done twice.", "good")
    warnings = answer.get("warnings", [])
    for warning in warnings[:_MOST_WARNINGS]:
        flash(one_line(warning, 600), "warn")
    if more := len(warnings[_MOST_WARNINGS:]):
        flash(f"And {more} more of the warnings that the plan showed.", "warn")
    return redirect(url_for("pages.run", run=str(answer["run"])) if "run" in answer else back, 303)


def render_form(template: str, error: ChainflowError | None, /, **variables: Any) -> ResponseReturnValue:
    shared: Mapping[str, Any] = {"given": given(), "Control": Control, "form_key": secrets.token_urlsafe(16)}
    status = http_status(error) if error and request.method == "POST" else 200
    return render_template(template, error=error, **shared, **variables), status


def _mark_of(asked: ActionRequest, more: object) -> str:
    return mark(asked.model_dump(exclude={"reason", "guard"}), more)
