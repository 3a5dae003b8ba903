"""Serve the pages that only read. Importing a module adds its routes to `routes`."""

from chainflow.web.pages import chains, dates, jobs, overview, runs
from chainflow.web.pages.blueprint import routes

__all__ = ["chains", "dates", "jobs", "overview", "routes", "runs"]
