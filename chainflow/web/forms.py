"""Serve the pages that act. Each says what it would do, and does it only when its form comes back."""

import hashlib
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any

from flask import Blueprint, flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from chainflow.api.runs import plan
from chainflow.api.runs import start as running
from chainflow.api.runs.detail import RunDetail, get_run_detail
from chainflow.api.text import one_line
from chainflow.engine.launch.open import PreparedRun, RunRequest
from chainflow.protocols.errors import ChainflowError
from chainflow.web import access, requests
from chainflow.web.access import api_context
from chainflow.web.http_errors import http_status, or_not_found
from chainflow.workspace.files import Workspace

FLAGS = ("skip", "pause", "pause_before")

routes = Blueprint("forms", __name__)
routes.before_request(access.require_operator)
_GET_AND_POST = ["GET", "POST"]


@routes.route("/<any(chain, job):kind>s/<name:name>/run", methods=_GET_AND_POST)
def start(kind: str, name: str) -> ResponseReturnValue:
    target = requests.find_target(kind, name)
    build_request = partial(running.build_run_request, is_job=kind == "job")
    return _start_page(build_request, target, kind=kind, name=name, earlier=None)


@routes.route("/runs/<int:run>/restart", methods=_GET_AND_POST)
def restart(run: int) -> ResponseReturnValue:
    earlier = _inspect(run).report
    return _start_page(
        running.build_restart_request, str(run), kind="chain", name=earlier.run.chain_name, earlier=earlier
    )


@routes.route("/runs/<int:run>/<any(stop, resume, alter, abandon):verb>", methods=_GET_AND_POST)
def step_in(run: int, verb: str) -> ResponseReturnValue:
    found, form = _inspect(run), request.form
    fields: dict[str, Any] = {"reason": _reason()}
    if verb != "abandon":
        fields["steps"] = request.values.getlist("step")
    if verb == "alter":
        code = form.get("code", "").strip() if form.get("state") == "FAILED" else ""
        fields |= {
            "state": form.get("state", "") + (f":{code}" if code else "") or None,
            "flags": {flag: form[flag] for flag in FLAGS if form.get(flag)},
            "redo": "redo" in form,
            "resume": "resume" in form,
        }
    kind, carry_out = requests.ON_A_RUN[verb]
    return _confirm(
        lambda: _redirect_to_run(carry_out(g.site.folder, run, api_context().user, kind.read(fields))),
        f"{verb}.html",
        found=found,
        steps=fields.get("steps"),
    )


@routes.route("/<any(chain, job):kind>s/<name:name>/<any(enable, disable):verb>", methods=_GET_AND_POST)
def switch(kind: str, name: str, verb: str) -> ResponseReturnValue:
    requests.find_target(kind, name)

    def carry_out() -> ResponseReturnValue:
        order = requests.Order.read({"reason": _reason()})
        message = requests.switch(api_context(), kind, name, verb == "enable", order)
        flash(one_line(message, 600), "good")
        return redirect(url_for(f"pages.{kind}", name=name), 303)

    return _confirm(carry_out, "switch.html", kind=kind, name=name, verb=verb)


def _confirm(
    carry_out: Callable[[], ResponseReturnValue], template: str, **context: Any
) -> ResponseReturnValue:
    """Show a form, or carry out the one that was sent. A refusal brings it back as it was filled in."""
    try:
        return carry_out() if request.method == "POST" else render_template(template, error=None, **context)
    except ChainflowError as error:
        return render_template(template, error=str(error), **context), http_status(error)


def _start_page(
    build_request: Callable[[Workspace, str, running.StartOptions], RunRequest], target: str, **context: Any
) -> ResponseReturnValue:
    """A run starts only if the form comes back with the mark of the very plan that it would follow now."""
    workspace, opening, error = Workspace(g.site.folder), None, None
    bare = build_request(workspace, target, running.StartOptions())
    try:
        order = _start_order()
        launch = build_request(workspace, target, order.by(api_context().user))
        opening = running.plan(workspace.folder, launch)
        mark = _plan_digest(opening, order)
        if request.form.get("confirm") == mark:
            return _redirect_to_run(requests.start(workspace, launch))
    except ChainflowError as caught:
        error, mark = caught, ""
    # A parameter with no default is not a mistake before anybody has had the chance to give it.
    is_early = request.method == "GET" and error is not None and http_status(error) == 400
    page = render_template(
        "start.html",
        bare=bare,
        opening=opening,
        plans=plan,
        mark=mark,
        error=None if is_early else error,
        **context,
    )
    return page, http_status(error) if error and request.method == "POST" else 200


def _plan_digest(opening: PreparedRun, order: requests.Start) -> str:
    # A default date moves on at midnight. Other defaults may follow the clock, and could then never be confirmed.
    dates = [value for value in opening.params.values() if type(value) is date]
    seen = [plan.as_json(opening), opening.request.chain.digest, order.model_dump(exclude={"reason"}), dates]
    return hashlib.sha256(ascii(seen).encode()).hexdigest()


def _start_order() -> requests.Start:
    given = request.values if request.method == "GET" else request.form
    chosen = {key.removeprefix("step."): value for key, value in given.items() if key.startswith("step.")}
    return requests.Start.read(
        {
            "params": {
                key.removeprefix("p."): text for key, text in given.items() if key[:2] == "p." and text
            },
            "again": "again" in given,
            "from_steps": [step for step, choice in chosen.items() if choice == "from"],
            "redo": [step for step, choice in chosen.items() if choice == "redo"],
            "assume": {step: choice for step, choice in chosen.items() if choice not in ("", "from", "redo")},
            "reason": _reason(),
        }
    )


def _inspect(run: int) -> RunDetail:
    with or_not_found():
        return get_run_detail(api_context(), run)


def _reason() -> str | None:
    return request.form.get("reason", "").strip() or None


def _redirect_to_run(done: requests.Done) -> ResponseReturnValue:
    # They travel in the cookie, which has little room.
    flash(one_line(done.message, 400), "good")
    for warning in done.warnings[:3]:
        flash(one_line(warning, 600), "warn")
    return redirect(url_for("pages.run", run=str(done.report.run.id)), 303)
