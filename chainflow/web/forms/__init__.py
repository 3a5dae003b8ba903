"""Serve the pages that act. Each says what it would do, and does it only when its form comes back."""

from chainflow.web.forms import backfill, others, runs, start
from chainflow.web.forms.base import routes

__all__ = ["backfill", "others", "routes", "runs", "start"]
