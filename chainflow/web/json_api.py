"""Serve the JSON API, which `openapi.yaml` describes."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import yaml
from flask import Blueprint, g, request, url_for
from flask.typing import ResponseReturnValue

from chainflow.api.admin.health import get_health
from chainflow.api.admin.views import read_view
from chainflow.api.chains import detail as portrait
from chainflow.api.jobs import detail
from chainflow.api.runs import detail as inspection
from chainflow.api.runs import plan
from chainflow.api.runs import start as running
from chainflow.api.runs.report import get_run, run_as_json
from chainflow.engine.launch.open import RunRequest
from chainflow.protocols.errors import BadInput
from chainflow.web import access, requests
from chainflow.web.http_errors import int_argument, or_not_found
from chainflow.workspace.files import Workspace

USUAL_RUNS, MOST_RUNS = 50, 1000

routes = Blueprint("api", __name__, url_prefix="/api/v1")


@routes.before_request
def only_operators_post() -> None:
    if request.method == "POST":
        access.require_operator()


@routes.get("/openapi.json")
def openapi() -> dict[str, Any]:
    return _description() | {"servers": [{"url": url_for(".openapi").removesuffix("/openapi.json")}]}


@routes.get("/status")
def status() -> dict[str, Any]:
    found = get_health(g.site.folder)
    return found.status.as_json() | {"attention": [asdict(concern) for concern in found.concerns]}


@routes.get("/runs")
def runs() -> list[dict[str, Any]]:
    if (limit := int_argument("limit")) is None:
        limit = USUAL_RUNS
    if not 1 <= limit <= MOST_RUNS:
        raise BadInput(
            f"'limit' is at least 1 and at most {MOST_RUNS}. For older runs, ask again with 'before'."
        )
    chain, job = request.args.get("chain"), request.args.get("job")
    found, dead = inspection.list_runs(g.site.folder, int_argument("before"), limit, chain=chain, job=job)
    return [run_as_json(run, run.id in dead) for run in found]


@routes.get("/runs/<name:run>")
def run(run: str) -> dict[str, Any]:
    with or_not_found():
        return get_run(g.site.folder, run).as_json()


@routes.get("/runs/<name:run>/steps/<name:step>/log")
def log(run: str, step: str) -> dict[str, Any]:
    attempt = int_argument("attempt")
    with or_not_found():
        found = inspection.get_step_detail(g.site.folder, run, step, attempt)
    return {"step": step, "attempt": found.attempt and found.attempt.number, "lines": found.tail}


@routes.get("/chains")
def chains() -> list[dict[str, Any]]:
    return read_view(g.site.folder, "chains", {}).rows


@routes.get("/jobs")
def jobs() -> list[dict[str, Any]]:
    return [job.as_json() for job in detail.list_jobs(g.site.folder)]


@routes.post("/<any(chain, job):kind>s/<name:name>/run")
def start(kind: str, name: str) -> ResponseReturnValue:
    with or_not_found():
        target = portrait.target_of(g.site.folder, kind, name)
    return _start(partial(running.launch_of, is_job=kind == "job"), target)


@routes.post("/runs/<name:run>/restart")
def restart(run: str) -> ResponseReturnValue:
    return _start(running.relaunch_of, str(_number_of(run)))


@routes.post("/runs/<name:run>/<any(stop, resume, alter, abandon):verb>")
def step_in(run: str, verb: str) -> dict[str, Any]:
    kind, carry_out = requests.ON_A_RUN[verb]
    return carry_out(g.site.folder, _number_of(run), access.user_name(), kind.read(_body())).as_json()


@routes.post("/<any(chain, job):kind>s/<name:name>/<any(enable, disable):verb>")
def switch(kind: str, name: str, verb: str) -> dict[str, Any]:
    with or_not_found():
        portrait.listed(g.site.folder, kind, name)
    order = requests.Order.read(_body())
    return {
        "message": requests.switch(g.site.folder, kind, name, verb == "enable", access.user_name(), order)
    }


def _start(
    launch_of: Callable[[Workspace, str, running.Order], RunRequest], target: str
) -> ResponseReturnValue:
    workspace, order = Workspace(g.site.folder), requests.Start.read(_body())
    launch = launch_of(workspace, target, order.by(access.user_name()))
    if order.plan:
        return plan.as_json(running.plan(workspace.folder, launch))
    done = requests.start(workspace, launch)
    return done.as_json(), 201, {"Location": url_for(".run", run=str(done.report.run.id))}


def _body() -> bytes:
    return request.get_data() or b"{}"


def _number_of(run: str) -> int:
    with or_not_found():
        return get_run(g.site.folder, run).run.id


@cache
def _description() -> dict[str, Any]:
    """Return the OpenAPI document. The bodies of requests are described by the models that read them."""
    described: dict[str, Any] = yaml.safe_load((files(__package__) / "openapi.yaml").read_bytes())
    described["info"]["version"] = version("chainflow")
    for model in (requests.Order, requests.Start, requests.Stop, requests.Resume, requests.Alter):
        content = {"application/json": {"schema": model.model_json_schema()}}
        described["components"].setdefault("requestBodies", {})[model.__name__] = {"content": content}
    return described
