"""Serve the pages that go by business date: the grid, one of its cells, the graph of needs, and the plan."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

from flask import render_template, url_for
from flask.typing import ResponseReturnValue
from markupsafe import Markup

from chainflow.api.admin import plan_text
from chainflow.api.admin.plan_chart import gantt_row
from chainflow.api.admin.plan_page import get_plan_page
from chainflow.api.grid.cell_detail import get_cell
from chainflow.api.grid.live_graph import get_live_graph
from chainflow.api.grid.page import get_grid_page
from chainflow.api.lists.query import ListQuery
from chainflow.api.lists.scope import filter_choices
from chainflow.api.selection import Selection
from chainflow.deadlines.messages import format_path
from chainflow.drawing import graph_svg
from chainflow.drawing.gantt_strips import axis_strip, row_strip, scale_for
from chainflow.web.access import api_context
from chainflow.web.http_errors import or_not_found, read_delays
from chainflow.web.lists import list_query, render_filtered
from chainflow.web.pages.blueprint import routes

_DAY = timedelta(days=1)


@routes.get("/grid")
def grid() -> ResponseReturnValue:
    def read(query: ListQuery) -> dict[str, Any]:
        found = get_grid_page(
            api_context(),
            query.words("chain"),
            query.text("from"),
            query.text("to"),
            _selection(query),
            page=query.paging(None).page,
            only_amiss=bool(query.text("amiss")),
        )
        return {"found": found, "length": found.grid.last - found.grid.first + _DAY}

    return _render("dates/grid.html", read)


@routes.get("/grid/<name:name>/<day>")
def cell(name: str, day: str) -> ResponseReturnValue:
    page = list_query().paging(None).page
    with or_not_found():
        found = get_cell(api_context(), name, day, page)
    return render_template("dates/cell.html", found=found, cell_url=_cell_url, one_day=_DAY)


@routes.get("/needs")
def needs() -> ResponseReturnValue:
    def read(query: ListQuery) -> dict[str, Any]:
        found = get_live_graph(
            api_context(), query.text("date"), query.text("chain"), _selection(query), query.paging(None).page
        )
        stateless = {node.label for node in found.graph.nodes if node.state in (None, "invalid")}

        def link(name: str) -> str:
            return url_for("pages.chain", name=name) if name in stateless else _cell_url(name, found.date)

        drawn = graph_svg.as_svg(found.graph, embedded=True, link=link) if found.graph.nodes else ""
        return {"found": found, "drawn": Markup(drawn), "node_url": link}

    return _render("dates/needs.html", read)


@routes.get("/plan")
def plan() -> ResponseReturnValue:
    def read(query: ListQuery) -> dict[str, Any]:
        found = get_plan_page(
            api_context(),
            query.text("date"),
            read_delays(query.words("delay")),
            _selection(query),
            chain=query.text("chain"),
            only=query.text("only"),
            page=query.paging(None).page,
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

    return _render("dates/plan.html", read)


def _cell_url(chain: str, day: date | str) -> str:
    return url_for("pages.cell", name=chain, day=str(day))


def _selection(query: ListQuery) -> Selection:
    return Selection(query.words("owner"), query.words("tag"))


def _render(template: str, read: Callable[[ListQuery], dict[str, Any]]) -> ResponseReturnValue:
    choices = filter_choices(api_context())
    return render_filtered(
        template, lambda: read(list_query()), choices=choices, cell_url=_cell_url, one_day=_DAY
    )
