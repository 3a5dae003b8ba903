"""Serve the front page: what needs attention, and what is coming."""

from flask import render_template, request

from chainflow.api.admin.health import get_health, upcoming_jobs
from chainflow.api.admin.status import MOST_LIVE_RUNS
from chainflow.api.approvals.decide import decidable
from chainflow.web.access import api_context
from chainflow.web.pages.blueprint import routes

NEXT_FIRINGS = 8


@routes.get("/")
def overview() -> str:
    """Show the overview or, with `all`, one that lists everything that it would otherwise count."""
    most_runs = None if request.args.get("all") else MOST_LIVE_RUNS
    health = get_health(api_context(), most_runs, next_jobs=NEXT_FIRINGS)
    coming = upcoming_jobs(health.status)[:NEXT_FIRINGS]
    more_coming = health.status.job_counts.coming - len(coming)
    approvals = decidable(api_context(), health.status.approvals)
    return render_template(
        "overview.html", health=health, approvals=approvals, coming=coming, more_coming=more_coming
    )
