"""Serve the form of a backfill."""

from functools import partial

from flask import url_for
from flask.typing import ResponseReturnValue

from chainflow.api.jobs.queued_backfill import backfill_choices
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.wording import Surface
from chainflow.web.forms.base import (
    carry_out,
    common_fields,
    confirms_its_plan,
    form_route,
    given,
    guard_for_plan,
    prefixed,
    render_form,
)
from chainflow.web.requests.base import acting, find_target
from chainflow.web.requests.starts import BackfillRequest

_SWITCHES = ("again", "stale", "upstream", "downstream")


@form_route("/chains/<name:name>/backfill")
def backfill(name: str) -> ResponseReturnValue:
    with acting(Surface.PAGE) as context:
        fields, back = given(), url_for("pages.chain", name=name)
        choices = backfill_choices(context, find_target(context, "chain", name), fields.get("job"))
        error: ChainflowError | None = None
        plan, guard = None, ""
        try:
            if choices.job and fields.get("from"):
                asked = _read_form()
                if confirms_its_plan(asked, choices.job):
                    try:
                        return carry_out(context, partial(asked.apply, context, choices.job), back)
                    except ChainflowError as refusal:
                        error = refusal
                plan = asked.preview(context, choices.job)
                guard = guard_for_plan(asked, plan.guard, choices.job)
        except ChainflowError as caught:
            error = error or caught
        return render_form(
            "forms/backfill.html", error, name=name, choices=choices, plan=plan, guard=guard, back=back
        )


def _read_form() -> BackfillRequest:
    fields = given()
    span = {"from": fields["from"], "to": fields.get("to") or fields["from"]}
    options = {"params": prefixed("p."), "parallel": fields.get("parallel") or 1}
    return BackfillRequest.read(
        span | options | {name: name in fields for name in _SWITCHES} | common_fields()
    )
