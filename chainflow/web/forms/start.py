"""Serve the forms that start or restart a run, alone or as a correction."""

from functools import partial
from typing import Any

from flask import request, url_for
from flask.typing import ResponseReturnValue

from chainflow.api.context import Context
from chainflow.api.corrections.downstream import DownstreamPlan
from chainflow.api.runs.lookup import find_run_id
from chainflow.api.runs.start import RequestBuilder, StartOptions, build_restart_request, build_run_request
from chainflow.protocols.errors import BadInput, ChainflowError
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
from chainflow.web.http_errors import or_not_found
from chainflow.web.requests.base import acting, find_target
from chainflow.web.requests.starts import StartRequest


@form_route("/<any(chain, job):kind>s/<name:name>/run")
def start(kind: str, name: str) -> ResponseReturnValue:
    with acting(Surface.PAGE) as context:
        build, back = partial(build_run_request, is_job=kind == "job"), url_for(f"pages.{kind}", name=name)
        title = f"Run {'the job ' if kind == 'job' else ''}{name}"
        return _start_page(
            context, build, find_target(context, kind, name), back, heading=title, earlier=None
        )


@form_route("/runs/<int:run>/restart")
def restart(run: int) -> ResponseReturnValue:
    with acting(Surface.PAGE) as context:
        with or_not_found():
            find_run_id(context, run)
        back = url_for("pages.run", run=str(run))
        return _start_page(context, build_restart_request, str(run), back, heading=None, earlier=run)


def _start_page(
    context: Context, build: RequestBuilder, target: str, back: str, **variables: Any
) -> ResponseReturnValue:
    """Show the plan of a run, and start it if the form comes back with the guard of that very plan."""
    error: ChainflowError | None = None
    plan, correction, guard = None, None, ""
    try:
        asked = _read_form()
        if confirms_its_plan(asked):
            try:
                return carry_out(context, partial(asked.apply, context, build, target), back)
            except ChainflowError as refusal:
                error = refusal
        planned = asked.preview(context, build, target)
        plan, correction = planned if isinstance(planned, DownstreamPlan) else (planned, None)
        guard = guard_for_plan(asked, plan.guard)
    except ChainflowError as caught:
        error = error or caught
    # A parameter with no default is not a mistake before anybody has had the chance to give it.
    is_early = request.method == "GET" and not prefixed("p.") and not request.args.get("downstream")
    return render_form(
        "forms/start.html",
        None if is_early and type(error) is BadInput else error,
        defaults=build(context, target, StartOptions()),
        plan=plan,
        correction=correction,
        guard=guard,
        choices=prefixed("step."),
        back=back,
        **variables,
    )


def _read_form() -> StartRequest:
    chosen = prefixed("step.")
    fields = {
        "params": prefixed("p."),
        "again": "again" in given(),
        "downstream": "downstream" in given(),
        "from_steps": [step for step, choice in chosen.items() if choice == "from"],
        "redo": [step for step, choice in chosen.items() if choice == "redo"],
        "assume": {step: choice for step, choice in chosen.items() if choice not in ("from", "redo")},
    }
    return StartRequest.read(fields | common_fields())
