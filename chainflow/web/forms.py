"""Serve the pages that act. Each says what it would do, and does it only when its form comes back."""

import hashlib
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any, Literal

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from chainflow.api.runs import background
from chainflow.api.runs.background import ActionResult
from chainflow.api.runs.detail import RunDetail, get_run_detail
from chainflow.api.runs.plan import RunPlan, plan_run
from chainflow.api.runs.start import RequestBuilder, StartOptions, build_restart_request, build_run_request
from chainflow.api.serialize import to_json
from chainflow.api.text import one_line
from chainflow.protocols.errors import ChainflowError
from chainflow.web import access, requests
from chainflow.web.access import api_context
from chainflow.web.http_errors import http_status, or_not_found

FLAGS = ("skip", "pause", "pause_before")

routes = Blueprint("forms", __name__)
routes.before_request(access.require_operator)
_GET_AND_POST = ["GET", "POST"]


@routes.route("/<any(chain, job):kind>s/<name:name>/run", methods=_GET_AND_POST)
def start(kind: str, name: str) -> ResponseReturnValue:
    target = requests.find_target(kind, name)
    build_request = partial(build_run_request, is_job=kind == "job")
    return _start_page(build_request, target, kind=kind, name=name, earlier=None)


@routes.route("/runs/<int:run>/restart", methods=_GET_AND_POST)
def restart(run: int) -> ResponseReturnValue:
    earlier = _run_detail(run).report
    return _start_page(
        build_restart_request, str(run), kind="chain", name=earlier.run.chain_name, earlier=earlier
    )


@routes.route("/runs/<int:run>/<any(stop, resume, alter, abandon):verb>", methods=_GET_AND_POST)
def act_on_run(run: int, verb: str) -> ResponseReturnValue:
    detail, form = _run_detail(run), request.form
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
    return _confirm(
        lambda: _redirect_to_run(requests.act_on_run(run, verb, fields)),
        f"{verb}.html",
        detail=detail,
        steps=fields.get("steps"),
    )


@routes.route("/<any(chain, job):kind>s/<name:name>/<any(enable, disable):verb>", methods=_GET_AND_POST)
def set_enabled(kind: Literal["chain", "job"], name: str, verb: str) -> ResponseReturnValue:
    requests.find_target(kind, name)

    def apply() -> ResponseReturnValue:
        message = requests.enable_or_disable(kind, name, verb, {"reason": _reason()})
        flash(one_line(message, 600), "good")
        return redirect(url_for(f"pages.{kind}", name=name), 303)

    return _confirm(apply, "enable.html", kind=kind, name=name, verb=verb)


def _confirm(
    apply: Callable[[], ResponseReturnValue], template: str, **variables: Any
) -> ResponseReturnValue:
    """Show a form, or carry out the one that was sent. A refusal brings it back as it was filled in."""
    try:
        return apply() if request.method == "POST" else render_template(template, error=None, **variables)
    except ChainflowError as error:
        return render_template(template, error=str(error), **variables), http_status(error)


def _start_page(build_request: RequestBuilder, target: str, **variables: Any) -> ResponseReturnValue:
    """Show the plan of a run, and start it if the form comes back with the digest of that very plan."""
    context, plan, error = api_context(), None, None
    defaults = build_request(context, target, StartOptions())
    try:
        asked = _read_start_form()
        run_request = build_request(context, target, asked.as_options())
        plan = plan_run(context, run_request)
        digest = _plan_digest(plan, asked)
        if request.form.get("confirm") == digest:
            return _redirect_to_run(background.start(context, run_request))
    except ChainflowError as caught:
        error, digest = caught, ""
    # A parameter with no default is not a mistake before anybody has had the chance to give it.
    is_early = request.method == "GET" and error is not None and http_status(error) == 400
    page = render_template(
        "start.html",
        defaults=defaults,
        plan=plan,
        digest=digest,
        error=None if is_early else error,
        **variables,
    )
    return page, http_status(error) if error and request.method == "POST" else 200


def _plan_digest(plan: RunPlan, asked: requests.StartRequest) -> str:
    # A default date moves on at midnight. Other defaults may follow the clock, and could then never be confirmed.
    dates = [value for value in plan.params.values() if type(value) is date]
    seen = [to_json(plan), plan.digest, asked.model_dump(exclude={"reason"}), dates]
    return hashlib.sha256(ascii(seen).encode()).hexdigest()


def _read_start_form() -> requests.StartRequest:
    given = request.values if request.method == "GET" else request.form
    chosen = {key.removeprefix("step."): value for key, value in given.items() if key.startswith("step.")}
    return requests.StartRequest.read(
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


def _run_detail(run: int) -> RunDetail:
    with or_not_found():
        return get_run_detail(api_context(), run)


def _reason() -> str | None:
    return request.form.get("reason", "").strip() or None


def _redirect_to_run(result: ActionResult) -> ResponseReturnValue:
    # They travel in the cookie, which has little room.
    flash(one_line(result.message, 400), "good")
    for warning in result.warnings[:3]:
        flash(one_line(warning, 600), "warn")
    return redirect(url_for("pages.run", run=str(result.report.run.id)), 303)
