"""Serve the routes of the JSON API that act."""

from collections.abc import Callable
from functools import partial

from flask import Blueprint, jsonify, request, url_for
from flask.typing import ResponseReturnValue

from chainflow.api.context import Context
from chainflow.api.corrections.downstream import DownstreamPlan
from chainflow.api.idempotency import act_once
from chainflow.api.runs.lookup import find_run_id
from chainflow.api.runs.start import RequestBuilder, build_restart_request, build_run_request
from chainflow.api.serialize import to_json
from chainflow.protocols.wording import Surface
from chainflow.web import access
from chainflow.web.http_errors import or_not_found
from chainflow.web.requests.approvals import DecisionRequest
from chainflow.web.requests.base import ActionRequest, acting, find_target
from chainflow.web.requests.others import EventRequest, Kind, SwitchRequest
from chainflow.web.requests.runs import RUN_ACTIONS
from chainflow.web.requests.starts import BackfillRequest, StartRequest

REQUEST_TYPES: tuple[type[ActionRequest], ...] = (
    StartRequest,
    BackfillRequest,
    *RUN_ACTIONS.values(),
    SwitchRequest,
    EventRequest,
    DecisionRequest,
)

routes = Blueprint("actions", __name__)
routes.before_request(access.require_operator)


@routes.post("/<any(chain, job):kind>s/<name:name>/run")
def start(kind: Kind, name: str) -> ResponseReturnValue:
    with acting(Surface.HTTP_API) as context:
        build = partial(build_run_request, is_job=kind == "job")
        return _start(context, build, partial(find_target, context, kind, name))


@routes.post("/runs/<name:run>/restart")
def restart(run: str) -> ResponseReturnValue:
    with acting(Surface.HTTP_API) as context:
        return _start(context, build_restart_request, lambda: str(_number_of(context, run)))


@routes.post("/<any(chain, job):kind>s/<name:name>/backfill")
def backfill(kind: Kind, name: str) -> ResponseReturnValue:
    with acting(Surface.HTTP_API) as context:
        asked, job = BackfillRequest.read(_body()), partial(find_target, context, kind, name)
        if asked.plan:
            return jsonify(to_json(asked.preview(context, job())))
        return answer(context, asked, lambda: asked.apply(context, job()), 201)


@routes.post("/runs/<name:run>/<any(stop, resume, alter, abandon, waive):verb>")
def act_on_run(run: str, verb: str) -> ResponseReturnValue:
    with acting(Surface.HTTP_API) as context:
        asked = RUN_ACTIONS[verb].read(_body())
        if asked.plan:
            return jsonify(to_json(asked.preview(context, _number_of(context, run))))
        return answer(context, asked, lambda: asked.apply(context, _number_of(context, run)))


@routes.post("/<any(chain, job):kind>s/<name:name>/<any(enable, disable):verb>")
def set_enabled(kind: Kind, name: str, verb: str) -> ResponseReturnValue:
    with acting(Surface.HTTP_API) as context:
        asked = SwitchRequest.read(_body())
        find_target(context, kind, name)
        if asked.plan:
            return jsonify(to_json(asked.preview(context, kind, name)))
        return answer(context, asked, lambda: asked.apply(context, kind, name, verb))


@routes.post("/events")
def event() -> ResponseReturnValue:
    with acting(Surface.HTTP_API) as context:
        asked = EventRequest.read(_body())
        if asked.plan:
            return jsonify(to_json(asked.preview(context)))
        return answer(context, asked, lambda: asked.apply(context), 201)


def _start(context: Context, build: RequestBuilder, target: Callable[[], str]) -> ResponseReturnValue:
    asked = StartRequest.read(_body())
    if asked.plan:
        planned = asked.preview(context, build, target())
        own = planned.plan if isinstance(planned, DownstreamPlan) else planned
        return jsonify(to_json(planned) | {"guard": own.guard})
    return answer(context, asked, lambda: asked.apply(context, build, target()), 201)


def answer(
    context: Context, asked: ActionRequest, act: Callable[[], object], status: int = 200
) -> ResponseReturnValue:
    """Act, unless this is a repeat. It is `act` that looks a run up, since `last` may have moved on."""
    key, whole = (
        request.headers.get("Idempotency-Key"),
        [request.path, asked.model_dump(exclude_defaults=True)],
    )
    body, is_repeat = act_once(context, key, whole, act, keeps_refusal=True)
    headers = {"Idempotent-Replayed": "true"} if is_repeat else {}
    if status == 201 and "run" in body:
        headers["Location"] = url_for("api.run", run=str(body["run"]))
    return jsonify(body), status, headers


def _body() -> bytes:
    return request.get_data() or b"{}"


def _number_of(context: Context, run: str) -> int:
    with or_not_found():
        return find_run_id(context, run)
