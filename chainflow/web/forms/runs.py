"""Serve the forms that act on a run that is there already."""

from typing import Any, cast

from flask import url_for
from flask.typing import ResponseReturnValue

from chainflow.api.runs.preview import RunVerb, preview_action
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.wording import Surface
from chainflow.web.forms.base import common_fields, confirm, form_route, given, render_form
from chainflow.web.http_errors import or_not_found
from chainflow.web.requests.base import acting
from chainflow.web.requests.runs import RUN_ACTIONS

_FLAGS = ("skip", "pause", "pause_before")


@form_route("/runs/<int:run>/<any(stop, resume, alter, abandon):verb>")
def act_on_run(run: int, verb: str) -> ResponseReturnValue:
    with acting(Surface.PAGE) as context:
        back, steps = url_for("pages.run", run=str(run)), [step for step in given().getlist("step") if step]

        def show(error: ChainflowError | None) -> ResponseReturnValue:
            with or_not_found():
                # On the form of an alteration, another step can be chosen.
                preview = preview_action(context, run, cast(RunVerb, verb), () if verb == "alter" else steps)
            return render_form(f"forms/{verb}.html", error, preview=preview, steps=steps, back=back)

        return confirm(
            context, lambda: RUN_ACTIONS[verb].read(_fields(verb, steps)).apply(context, run), show, back
        )


@form_route("/runs/<int:run>/waive")
def waive(run: int) -> ResponseReturnValue:
    return act_on_run(run, "waive")


def _fields(verb: str, steps: list[str]) -> dict[str, Any]:
    form, fields = given(), common_fields()
    if verb == "waive":
        fields["waive"] = form.getlist("waive")
    elif verb != "abandon":
        fields["steps"] = steps
    if verb == "alter":
        code = form.get("code") if form.get("state") == "FAILED" else ""
        fields |= {
            "state": form.get("state", "") + (f":{code}" if code else "") or None,
            "flags": {flag: form[flag] for flag in _FLAGS if form.get(flag)},
            "redo": "redo" in form,
            "resume": "resume" in form or "lift_pauses" in form,
            "keep_paused": "lift_pauses" not in form,
        }
    return fields
