"""Serve the front page: what needs attention, and what is coming."""

from flask import render_template

from chainflow.api.admin.health import get_health, upcoming_jobs
from chainflow.web.access import api_context
from chainflow.web.pages.blueprint import routes

NEXT_FIRINGS = 8


@routes.get("/")
def overview() -> str:
    health = get_health(api_context())
    return render_template("overview.html", health=health, coming=upcoming_jobs(health.status)[:NEXT_FIRINGS])
