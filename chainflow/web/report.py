"""Render one run as a single HTML file, to keep or to mail. It has no script, and loads nothing."""

from importlib.resources import files

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from chainflow.api.context import Context
from chainflow.api.runs.detail import get_run_detail
from chainflow.api.runs.rejects import sample_rejects
from chainflow.protocols.text import displayable
from chainflow.web import template_helpers


def render_report(context: Context, reference: str) -> str:
    detail = get_run_detail(context, reference)
    environment = Environment(loader=PackageLoader("chainflow.web"))
    template_helpers.configure_environment(environment, None)
    page = environment.get_template("runs/report.html").render(
        detail=detail,
        rejects=sample_rejects(context, detail.report.run.id),
        now=detail.report.at,
        may_act=False,
        found=None,
        style=Markup((files("chainflow.web") / "static" / "style.css").read_text(encoding="utf-8")),
    )
    # In ASCII, it survives any terminal's encoding and any mail gateway.
    return displayable(page).encode("ascii", "xmlcharrefreplace").decode()
