"""Serve the list of runs, a run with its steps, and what can be downloaded of it."""

from flask import Response, render_template
from flask.typing import ResponseReturnValue

from chainflow.api.lists.runs import RUN_STATES, RunFilter, RunPaging, search_runs
from chainflow.api.lists.scope import filter_choices
from chainflow.api.lists.steps import STEP_STATES, StepFilter, StepPage, search_steps
from chainflow.api.runs.detail import get_run_detail, get_step_detail
from chainflow.api.runs.logs import read_logs
from chainflow.api.runs.rejects import sample_rejects
from chainflow.api.runs.related import get_run_relations
from chainflow.api.runs.report import get_run
from chainflow.protocols.text import displayable
from chainflow.web.access import api_context
from chainflow.web.http_errors import int_argument, or_not_found
from chainflow.web.lists import list_query, render_list
from chainflow.web.pages.blueprint import routes
from chainflow.web.rejects import FILES, read_page, send_file
from chainflow.web.report import render_report
from chainflow.web.timeline import MOST_ROWS


@routes.get("/runs")
def runs() -> ResponseReturnValue:
    context, query = api_context(), list_query()
    only = {key: name for key in ("job", "chain") if (name := query.name(key))}
    return render_list(
        "runs/list.html",
        lambda: search_runs(context, RunFilter.read(query), RunPaging.read(query)),
        only=next(iter(only.items()), None),
        choices=filter_choices(context),
        states=RUN_STATES,
    )


@routes.get("/runs/<name:run>")
def run(run: str) -> ResponseReturnValue:
    with or_not_found():
        detail = get_run_detail(api_context(), run)
    relations = get_run_relations(api_context(), detail.report)
    query, rejects = list_query(), sample_rejects(api_context(), detail.report.run.id)

    def read_steps() -> StepPage | None:
        wanted, paging = StepFilter.read(query), query.paging(MOST_ROWS)
        is_asked = wanted.search or wanted.states or query.text("page") or query.text("limit")
        return search_steps(detail.report, wanted, paging) if is_asked else None

    return render_list(
        "runs/run.html", read_steps, detail=detail, rejects=rejects, relations=relations, states=STEP_STATES
    )


@routes.get("/runs/<name:run>/steps/<name:name>")
def step(run: str, name: str) -> str:
    with or_not_found():
        detail = get_step_detail(api_context(), run, name, int_argument("attempt"))
    rejects = sample_rejects(api_context(), detail.report.run.id, detail.step.name)
    return render_template("runs/step.html", detail=detail, rejects=rejects)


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


@routes.get("/runs/<name:run>/rejects", endpoint="rejects")
def rejects_of_run(run: str) -> str:
    return render_template("runs/rejects.html", rejects=read_page(run))


@routes.get(f"/runs/<name:run>/rejects/{FILES}")
def reject_file(run: str, file: str) -> Response:
    return send_file(run, file)


@routes.get("/runs/<name:run>/report")
def report(run: str) -> Response:
    with or_not_found():
        number = get_run(api_context(), run).run.id
    attachment = {"Content-Disposition": f"attachment; filename=run-{number}.html"}
    return Response(render_report(api_context(), str(number)), mimetype="text/html", headers=attachment)
