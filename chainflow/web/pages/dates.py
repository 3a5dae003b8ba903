"""Serve the pages that go by business date: the grid, one of its cells, the graph of needs, and the plan."""

from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from typing import Any

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue
from markupsafe import Markup

from chainflow.api.admin import plan_text
from chainflow.api.admin.plan_chart import gantt_row
from chainflow.api.admin.plan_page import get_plan_page
from chainflow.api.grid.cell_detail import get_cell
from chainflow.api.grid.live_graph import get_live_graph
from chainflow.api.grid.page import get_grid_page
from chainflow.api.selection import Selection
from chainflow.deadlines.messages import format_path
from chainflow.drawing import graph_svg
from chainflow.drawing.gantt_strips import axis_strip, row_strip, scale_for
from chainflow.protocols.errors import BadInput
from chainflow.protocols.text import unescape
from chainflow.web.access import api_context
from chainflow.web.http_errors import http_status, int_argument, or_not_found, read_delays
from chainflow.web.pages.blueprint import routes

# The keys of an address that a link to another page of the same list keeps.
_CHOICES = ("chain", "owner", "tag", "from", "to", "date", "amiss", "only", "delay")


@routes.get("/grid")
def grid() -> ResponseReturnValue:
    def read() -> dict[str, Any]:
        found = get_grid_page(
            api_context(),
            _words("chain"),
            _text("from"),
            _text("to"),
            _selection(),
            page=_page(),
            only_amiss=bool(_text("amiss")),
        )
        return {"found": found, "length": found.grid.last - found.grid.first + timedelta(days=1)}

    return _render("grid.html", read)


@routes.get("/grid/<name:name>/<day>")
def cell(name: str, day: str) -> ResponseReturnValue:
    page = _page()
    with or_not_found():
        found = get_cell(api_context(), name, day, page)
    return _render("cell.html", lambda: {"found": found})


@routes.get("/needs")
def needs() -> ResponseReturnValue:
    def read() -> dict[str, Any]:
        found = get_live_graph(api_context(), _text("date"), _text("chain"), _selection(), _page())
        stateless = {node.label for node in found.graph.nodes if node.state in (None, "invalid")}

        def link(name: str) -> str:
            return url_for("pages.chain", name=name) if name in stateless else _cell_url(name, found.date)

        drawn = graph_svg.as_svg(found.graph, embedded=True, link=link) if found.graph.nodes else ""
        return {"found": found, "drawn": Markup(drawn), "node_url": link}

    return _render("needs.html", read)


@routes.get("/plan")
def plan() -> ResponseReturnValue:
    def read() -> dict[str, Any]:
        found = get_plan_page(
            api_context(),
            _text("date"),
            read_delays(_words("delay")),
            _selection(),
            chain=_text("chain"),
            only=_text("only"),
            page=_page(),
        )
        whole = found.whole.plan
        rows = [gantt_row(whole, run) for run in found.runs]
        scale = scale_for(rows, whole.at)
        return {
            "found": found,
            "axis": Markup(axis_strip(scale)),
            "strips": [Markup(row_strip(scale, row)) for row in rows],
            "write_time": plan_text.plan_time_writer(whole._replace(runs=found.runs)),
            "slack_text": plan_text.slack_text,
            "format_path": format_path,
        }

    return _render("plan.html", read)


def _render(template: str, read: Callable[[], dict[str, Any]]) -> ResponseReturnValue:
    """Show a page. After a wrong choice it keeps its form, with the reason in place of the result."""
    render = partial(
        render_template,
        template,
        chosen={key: ", ".join(_texts(key)) for key in _CHOICES},
        here=_here,
        cell_url=_cell_url,
        one_day=timedelta(days=1),
    )
    try:
        variables = read()
    except BadInput as error:
        return render(found=None, error=str(error)), http_status(error)
    return render(error=None, **variables)


def _here(**changes: object) -> str:
    """Return this page's address with some choices changed. Unless one is given, the page is the first again."""
    kept = {key: ", ".join(_texts(key)) for key in _CHOICES} | changes
    values: dict[str, Any] = {key: str(value) for key, value in kept.items() if value}
    return url_for(str(request.endpoint), **request.view_args or {}, **values)


def _cell_url(chain: str, day: date | str) -> str:
    return url_for("pages.cell", name=chain, day=str(day))


def _texts(key: str) -> list[str]:
    return [text for each in request.args.getlist(key) if (text := unescape(each).strip())]


def _text(key: str) -> str | None:
    return next(iter(_texts(key)), None)


def _words(key: str) -> list[str]:
    """Read a key that may be repeated, or hold several values with commas between."""
    return [word for text in _texts(key) for each in text.split(",") if (word := each.strip())]


def _selection() -> Selection:
    return Selection(_words("owner"), _words("tag"))


def _page() -> int:
    return int_argument("page") or 1
