"""Serve the JSON API, which `openapi.yaml` describes."""

from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import yaml
from flask import Blueprint, Response, jsonify, request, url_for
from flask.typing import ResponseReturnValue

from chainflow.api.admin.health import get_health
from chainflow.api.admin.plan import get_plan
from chainflow.api.admin.views import HISTORY_ROWS, list_instances
from chainflow.api.catalog import list_chains
from chainflow.api.grid.read import get_grid
from chainflow.api.jobs.detail import list_job_details
from chainflow.api.runs.detail import get_step_detail, list_runs
from chainflow.api.runs.report import get_run
from chainflow.api.serialize import to_json
from chainflow.protocols.errors import BadInput
from chainflow.web import json_actions
from chainflow.web.access import api_context
from chainflow.web.http_errors import int_argument, or_not_found, read_delays

DEFAULT_RUNS, MOST_RUNS = 50, 1000
MOST_INSTANCES = 100_000

routes = Blueprint("api", __name__, url_prefix="/api/v1")
routes.register_blueprint(json_actions.routes)


@routes.get("/openapi.json")
def openapi() -> dict[str, Any]:
    return _description() | {"servers": [{"url": url_for(".openapi").removesuffix("/openapi.json")}]}


@routes.get("/status")
def status() -> ResponseReturnValue:
    return _json(get_health(api_context(), most_runs=None))


@routes.get("/plan")
def plan() -> ResponseReturnValue:
    delays = read_delays(request.args.getlist("delay"))
    return _json(get_plan(api_context(), request.args.get("date") or None, delays))


@routes.get("/runs")
def runs() -> ResponseReturnValue:
    if (limit := int_argument("limit")) is None:
        limit = DEFAULT_RUNS
    if not 1 <= limit <= MOST_RUNS:
        raise BadInput(
            f"'limit' is at least 1 and at most {MOST_RUNS}. For older runs, ask again with 'before'."
        )
    chain, job = request.args.get("chain"), request.args.get("job")
    return _json(list_runs(api_context(), int_argument("before"), limit, chain=chain, job=job))


@routes.get("/runs/<name:run>")
def run(run: str) -> ResponseReturnValue:
    with or_not_found():
        return _json(get_run(api_context(), run))


@routes.get("/runs/<name:run>/steps/<name:step>/log")
def log(run: str, step: str) -> dict[str, Any]:
    attempt = int_argument("attempt")
    with or_not_found():
        detail = get_step_detail(api_context(), run, step, attempt)
    return {"step": step, "attempt": detail.attempt and detail.attempt.number, "lines": detail.tail}


@routes.get("/grid")
def grid() -> ResponseReturnValue:
    return _json(get_grid(api_context(), request.args.getlist("chain"), *_span()))


@routes.get("/instances")
def instances() -> ResponseReturnValue:
    if (limit := int_argument("limit")) is None:
        limit = HISTORY_ROWS
    if not 1 <= limit <= MOST_INSTANCES:
        raise BadInput(
            f"'limit' is at least 1 and at most {MOST_INSTANCES:,}. For more, ask by 'from' and 'to'."
        )
    return _json(list_instances(api_context(), request.args.get("chain"), *_span(), limit))


@routes.get("/chains")
def chains() -> ResponseReturnValue:
    return _json(list_chains(api_context()))


@routes.get("/jobs")
def jobs() -> ResponseReturnValue:
    return _json(list_job_details(api_context()))


def _json(result: object) -> Response:
    return jsonify(to_json(result))


def _span() -> tuple[str | None, str | None]:
    return request.args.get("from") or None, request.args.get("to") or None


@cache
def _description() -> dict[str, Any]:
    """Return the OpenAPI document. The bodies of requests are described by the models that read them."""
    described: dict[str, Any] = yaml.safe_load((files(__package__) / "openapi.yaml").read_bytes())
    described["info"]["version"] = version("chainflow")
    for model in json_actions.REQUEST_TYPES:
        schema = model.model_json_schema()
        body = {"content": {"application/json": {"schema": schema}}}
        described["components"].setdefault("requestBodies", {})[schema["title"]] = body
    return described
