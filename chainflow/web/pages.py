"""Serve the pages that only read."""

from flask import Blueprint, Response, g, render_template, request
from markupsafe import Markup

from chainflow.api.admin.health import get_health, upcoming_jobs
from chainflow.api.chains.detail import ChainDetail, get_chain_detail, recent_runs_by_chain
from chainflow.api.chains.forecast import forecast_chain, forecast_chart
from chainflow.api.jobs.detail import get_job_detail, list_job_details
from chainflow.api.runs.detail import get_run_detail, get_step_detail, list_runs, sample_rejects
from chainflow.api.runs.logs import read_logs
from chainflow.api.runs.report import get_run
from chainflow.deadlines.forecast_summary import forecast_summary
from chainflow.drawing.graph import graph_of, graph_of_stall
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.text import displayable, unescape
from chainflow.web.access import api_context
from chainflow.web.http_errors import int_argument, or_not_found
from chainflow.web.report import render_report

RUNS_PER_PAGE = 50
RUNS_PER_ROW = 12
NEXT_FIRINGS = 8

routes = Blueprint("pages", __name__)


@routes.get("/")
def overview() -> str:
    health = get_health(api_context())
    return render_template("overview.html", health=health, coming=upcoming_jobs(health.status)[:NEXT_FIRINGS])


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
    return render_template("run.html", detail=detail, rejects=sample_rejects(api_context(), detail.report))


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


@routes.get("/chains")
def chains() -> str:
    return render_template("chains.html", chains=recent_runs_by_chain(api_context(), RUNS_PER_ROW))


@routes.get("/chains/<name:name>")
def chain(name: str) -> str:
    """Show a chain. `finding` says whose counterexample is drawn, counted from 1; by default the first stall's."""
    with or_not_found():
        detail = get_chain_detail(api_context(), name)
    findings = {n: finding for n, finding in enumerate(detail.validation.findings, 1) if finding.run}
    drawn = int_argument("finding")
    if drawn is None:
        drawn = next((n for n, finding in findings.items() if finding.code.startswith("stall")), 0)
    graph = detail.chain and graph_of(name, detail.chain.rule_set)
    if (finding := findings.get(drawn)) and finding.run:
        graph = graph_of_stall(name, finding.run, "")
    return render_template(
        "chain.html", detail=detail, graph=graph, drawn=drawn if finding else 0, growth=_growth(detail)
    )


@routes.get("/jobs")
def jobs() -> str:
    return render_template("jobs.html", jobs=list_job_details(api_context()))


@routes.get("/jobs/<name:name>")
def job(name: str) -> str:
    with or_not_found():
        detail = get_job_detail(api_context(), name)
    runs = list_runs(api_context(), None, RUNS_PER_ROW, job=name)
    return render_template("job.html", job=detail, runs=runs)


def _growth(detail: ChainDetail) -> tuple[list[str], Markup | None]:
    """Return the forecast's sentences and chart, or just why there is no forecast."""
    try:
        forecast = forecast_chain(api_context(), str(g.site.folder.root / detail.summary.file))
    except ChainflowError as error:
        return [str(error)], None
    return list(forecast_summary(forecast)), Markup(forecast_chart(forecast, embedded=True))
