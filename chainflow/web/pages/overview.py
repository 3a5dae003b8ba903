"""Serve the front page: what needs attention, and what is coming."""

from flask import render_template, request

from chainflow.api.admin.health import get_health, upcoming_jobs
from chainflow.web.access import api_context
from chainflow.web.pages.blueprint import routes

NEXT_FIRINGS = 8


@routes.get("/")
def overview() -> str:
    """Show the overview or, with `all`, one that lists everything that it would otherwise count."""
    health = get_health(api_context(), None) if request.args.get("all") else get_health(api_context())
    coming = upcoming_jobs(health.status)
    return render_template(
        "overview.html", health=health, coming=coming[:NEXT_FIRINGS], more_coming=len(coming[NEXT_FIRINGS:])
    )
