"""Serve the pages that only read."""

from flask import Blueprint, Response, g, render_template, request
from markupsafe import Markup

from chainflow.api.admin.health import get_health, upcoming_jobs
from chainflow.api.chains import detail as portrait
from chainflow.api.chains import forecast
from chainflow.api.jobs import detail
from chainflow.api.runs import detail as inspection
from chainflow.api.runs import logs
from chainflow.api.runs.report import get_run
from chainflow.deadlines.messages import forecast_summary
from chainflow.drawing.graph import graph_of, graph_of_stall
from chainflow.protocols.errors import ChainflowError
from chainflow.web.http_errors import int_argument, or_not_found
from chainflow.web.report import render_report

RUNS_PER_PAGE = 50
RUNS_PER_ROW = 12
NEXT_FIRINGS = 8

routes = Blueprint("pages", __name__)


@routes.get("/")
def overview() -> str:
    found = get_health(g.site.folder)
    return render_template("overview.html", found=found, coming=upcoming_jobs(found.status)[:NEXT_FIRINGS])


@routes.get("/runs")
def runs() -> str:
    only = {key: value for key in ("chain", "job") if (value := request.args.get(key))}
    found, dead = inspection.list_runs(g.site.folder, int_argument("before"), RUNS_PER_PAGE + 1, **only)
    older = found[-2].id if len(found) > RUNS_PER_PAGE else None
    return render_template("runs.html", runs=found[:RUNS_PER_PAGE], dead=dead, only=only, older=older)


@routes.get("/runs/<name:run>")
def run(run: str) -> str:
    with or_not_found():
        found = inspection.get_run_detail(g.site.folder, run)
    return render_template(
        "run.html", found=found, rejects=inspection.sample_rejects(g.site.folder, found.report)
    )


@routes.get("/runs/<name:run>/steps/<name:name>")
def step(run: str, name: str) -> str:
    with or_not_found():
        found = inspection.get_step_detail(g.site.folder, run, name, int_argument("attempt"))
    rejects = inspection.sample_rejects(g.site.folder, found.report, found.step)
    return render_template("step.html", found=found, rejects=rejects)


@routes.get("/runs/<name:run>/steps/<name:name>/log")
def log(run: str, name: str) -> Response:
    """Send the logs of every attempt of a step, as they are read."""
    with or_not_found():
        number = inspection.get_step_detail(g.site.folder, run, name, None).report.run.id
    pieces = logs.read_logs(g.site.folder, str(number), name)
    return Response(
        (text or f"==> {attempt.step_name}, attempt {attempt.number} <==\n" for attempt, text in pieces),
        mimetype="text/plain",
        headers={"Content-Disposition": f"attachment; filename=run-{number}.log"},
    )


@routes.get("/runs/<name:run>/report")
def report(run: str) -> Response:
    with or_not_found():
        number = get_run(g.site.folder, run).run.id
    attachment = {"Content-Disposition": f"attachment; filename=run-{number}.html"}
    return Response(render_report(g.site.folder, str(number)), mimetype="text/html", headers=attachment)


@routes.get("/chains")
def chains() -> str:
    return render_template("chains.html", chains=portrait.list_chains(g.site.folder, RUNS_PER_ROW))


@routes.get("/chains/<name:name>")
def chain(name: str) -> str:
    """Show a chain. `finding` says whose counterexample is drawn, counted from 1; by default the first stall's."""
    with or_not_found():
        found = portrait.get_chain_detail(g.site.folder, name)
    findings = {n: finding for n, (finding, _) in enumerate(found.validation.findings, 1) if finding.run}
    drawn = int_argument("finding")
    if drawn is None:
        drawn = next((n for n, finding in findings.items() if finding.code.startswith("stall")), 0)
    graph = found.chain and graph_of(name, found.chain.rule_set)
    if (finding := findings.get(drawn)) and finding.run:
        graph = graph_of_stall(name, finding.run, "")
    return render_template(
        "chain.html", found=found, graph=graph, drawn=drawn if finding else 0, growth=_growth(found)
    )


@routes.get("/jobs")
def jobs() -> str:
    return render_template("jobs.html", jobs=detail.list_jobs(g.site.folder))


@routes.get("/jobs/<name:name>")
def job(name: str) -> str:
    with or_not_found():
        found = detail.get_job_detail(g.site.folder, name)
    runs, dead = inspection.list_runs(g.site.folder, None, RUNS_PER_ROW, job=name)
    return render_template("job.html", found=found, runs=runs, dead=dead)


def _growth(found: portrait.ChainDetail) -> tuple[list[str], Markup | None]:
    """Return the forecast's sentences and chart, or just why there is no forecast."""
    try:
        ahead = forecast.forecast(g.site.folder, str(g.site.folder.root / found.listed["file"]))
    except ChainflowError as error:
        return [str(error)], None
    return list(forecast_summary(ahead)), Markup(forecast.forecast_chart(ahead, embedded=True))
