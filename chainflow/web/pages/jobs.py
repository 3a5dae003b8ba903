"""Serve the list of jobs, and a job with its firings."""

from flask import render_template
from flask.typing import ResponseReturnValue

from chainflow.api.jobs.detail import get_job_detail
from chainflow.api.lists.catalog import JOB_STATES, ROWS_PER_PAGE, JobFilter, search_jobs
from chainflow.api.lists.scope import filter_choices
from chainflow.api.runs.detail import list_runs
from chainflow.web.access import api_context
from chainflow.web.http_errors import or_not_found
from chainflow.web.lists import list_query, render_list
from chainflow.web.pages.blueprint import routes

RECENT_RUNS = 12


@routes.get("/jobs")
def jobs() -> ResponseReturnValue:
    context, query = api_context(), list_query()
    return render_list(
        "jobs/list.html",
        lambda: search_jobs(context, JobFilter.read(query), query.paging(ROWS_PER_PAGE)),
        choices=filter_choices(context),
        states=JOB_STATES,
    )


@routes.get("/jobs/<name:name>")
def job(name: str) -> str:
    with or_not_found():
        detail = get_job_detail(api_context(), name)
    runs = list_runs(api_context(), None, RECENT_RUNS, job=name)
    return render_template("jobs/job.html", job=detail, runs=runs)
