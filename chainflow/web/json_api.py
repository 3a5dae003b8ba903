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
from chainflow.api.grid.read import get_grid
from chainflow.api.lists.catalog import ChainFilter, JobFilter, search_chains, search_jobs
from chainflow.api.lists.runs import RunFilter, RunPaging, search_runs
from chainflow.api.lists.steps import StepFilter, search_steps
from chainflow.api.runs.detail import get_step_detail
from chainflow.api.runs.report import get_run
from chainflow.api.serialize import to_json
from chainflow.protocols.errors import BadInput
from chainflow.web import approvals, json_actions
from chainflow.web.access import api_context
from chainflow.web.http_errors import int_argument, or_not_found, read_delays
from chainflow.web.lists import json_list, json_page, list_query
from chainflow.web.rejects import FILES, read_page, send_file

MOST_INSTANCES = 100_000

routes = Blueprint("api", __name__, url_prefix="/api/v1")
routes.register_blueprint(json_actions.routes)
routes.register_blueprint(approvals.api_routes)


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
    query = list_query()
    page = search_runs(api_context(), RunFilter.read(query), RunPaging.read(query))
    return json_list(page.runs, before=page.older)


@routes.get("/runs/<name:run>")
def run(run: str) -> ResponseReturnValue:
    with or_not_found():
        return _json(get_run(api_context(), run))


@routes.get("/runs/<name:run>/steps")
def steps(run: str) -> ResponseReturnValue:
    paging = (query := list_query()).paging(None)
    with or_not_found():
        report = get_run(api_context(), run)
    page = search_steps(report, StepFilter.read(query), paging)
    return json_page(page.rows, page.position, paging.page)


@routes.get("/runs/<name:run>/steps/<name:step>/log")
def log(run: str, step: str) -> dict[str, Any]:
    attempt = int_argument("attempt")
    with or_not_found():
        detail = get_step_detail(api_context(), run, step, attempt)
    return {"step": step, "attempt": detail.attempt and detail.attempt.number, "lines": detail.tail}


@routes.get("/runs/<name:run>/rejects")
def rejects(run: str) -> ResponseReturnValue:
    page = read_page(run)
    return json_page(page.rows, page.position, list_query().paging(None).page)


@routes.get(f"/runs/<name:run>/rejects/{FILES}")
def reject_file(run: str, file: str) -> ResponseReturnValue:
    return send_file(run, file)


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
    paging = (query := list_query()).paging(None)
    page = search_chains(api_context(), ChainFilter.read(query), paging)
    return json_page(page.rows, page.position, paging.page)


@routes.get("/jobs")
def jobs() -> ResponseReturnValue:
    paging = (query := list_query()).paging(None)
    page = search_jobs(api_context(), JobFilter.read(query), paging)
    return json_page(page.rows, page.position, paging.page)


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
