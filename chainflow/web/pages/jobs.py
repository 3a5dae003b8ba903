"""Serve the list of jobs, and a job with its firings."""

from flask import render_template

from chainflow.api.jobs.detail import get_job_detail, list_job_details
from chainflow.api.runs.detail import list_runs
from chainflow.web.access import api_context
from chainflow.web.http_errors import or_not_found
from chainflow.web.pages.blueprint import routes

RECENT_RUNS = 12


@routes.get("/jobs")
def jobs() -> str:
    return render_template("jobs.html", jobs=list_job_details(api_context()))


@routes.get("/jobs/<name:name>")
def job(name: str) -> str:
    with or_not_found():
        detail = get_job_detail(api_context(), name)
    runs = list_runs(api_context(), None, RECENT_RUNS, job=name)
    return render_template("job.html", job=detail, runs=runs)
