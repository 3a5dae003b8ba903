"""Serve the list of runs, a run with its steps, and what can be downloaded of it."""

from flask import Response, render_template, request

from chainflow.api.runs.detail import get_run_detail, get_step_detail, list_runs, sample_rejects
from chainflow.api.runs.logs import read_logs
from chainflow.api.runs.related import get_run_relations
from chainflow.api.runs.report import get_run
from chainflow.protocols.text import displayable, unescape
from chainflow.web.access import api_context
from chainflow.web.http_errors import int_argument, or_not_found
from chainflow.web.pages.blueprint import routes
from chainflow.web.report import render_report

RUNS_PER_PAGE = 50


@routes.get("/runs")
def runs() -> str:
    only = {key: unescape(value) for key in ("chain", "job") if (value := request.args.get(key))}
    runs = list_runs(api_context(), int_argument("before"), RUNS_PER_PAGE + 1, **only)
    older = runs[-2].id if len(runs) > RUNS_PER_PAGE else None
    return render_template("runs.html", runs=runs[:RUNS_PER_PAGE], only=only, older=older)


@routes.get("/runs/<name:run>")
def run(run: str) -> str:
    with or_not_found():
        detail = get_run_detail(api_context(), run)
    relations = get_run_relations(api_context(), detail.report)
    return render_template(
        "run.html", detail=detail, rejects=sample_rejects(api_context(), detail.report), relations=relations
    )


@routes.get("/runs/<name:run>/steps/<name:name>")
def step(run: str, name: str) -> str:
    with or_not_found():
        detail = get_step_detail(api_context(), run, name, int_argument("attempt"))
    rejects = sample_rejects(api_context(), detail.report, detail.step)
    return render_template("step.html", detail=detail, rejects=rejects)


@routes.get("/runs/<name:run>/steps/<name:name>/log")
def log(run: str, name: str) -> Response:
    """Send the logs of every attempt of a step, as they are read."""
    with or_not_found():
        number = get_step_detail(api_context(), run, name, None).report.run.id
    chunks = read_logs(api_context(), str(number), name)
    return Response(
        (
            text or f"==> {displayable(attempt.step_name)}, attempt {attempt.number} <==\n"
            for attempt, text in chunks
        ),
        mimetype="text/plain",
        headers={"Content-Disposition": f"attachment; filename=run-{number}.log"},
    )


@routes.get("/runs/<name:run>/report")
def report(run: str) -> Response:
    with or_not_found():
        number = get_run(api_context(), run).run.id
    attachment = {"Content-Disposition": f"attachment; filename=run-{number}.html"}
    return Response(render_report(api_context(), str(number)), mimetype="text/html", headers=attachment)
