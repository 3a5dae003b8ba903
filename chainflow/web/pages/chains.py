"""Serve the list of chains, and a chain with its proof and its forecast."""

from collections.abc import Mapping

from flask import g, render_template
from flask.typing import ResponseReturnValue
from markupsafe import Markup

from chainflow.api.catalog import ChainSummary
from chainflow.api.chains.detail import ChainDetail, get_chain_detail
from chainflow.api.chains.forecast import forecast_chain, growth_chart_of
from chainflow.api.chains.need_index import get_chain_relations
from chainflow.api.lists.catalog import (
    CHAIN_STATES,
    ROWS_PER_PAGE,
    CatalogPage,
    ChainFilter,
    recent_runs,
    search_chains,
)
from chainflow.api.lists.scope import filter_choices
from chainflow.deadlines.forecast_summary import forecast_summary
from chainflow.drawing import growth_chart
from chainflow.drawing.graph import graph_of, graph_of_stall
from chainflow.protocols.errors import ChainflowError
from chainflow.web.access import api_context
from chainflow.web.http_errors import int_argument, or_not_found
from chainflow.web.lists import list_query, render_list
from chainflow.web.pages.blueprint import routes

RUNS_PER_ROW = 12


@routes.get("/chains")
def chains() -> ResponseReturnValue:
    context, query = api_context(), list_query()

    def read() -> tuple[CatalogPage[ChainSummary], Mapping[str, object]]:
        page = search_chains(context, ChainFilter.read(query), query.paging(ROWS_PER_PAGE))
        return page, recent_runs(context, page.rows, RUNS_PER_ROW)

    return render_list("chains/list.html", read, choices=filter_choices(context), states=CHAIN_STATES)


@routes.get("/chains/<name:name>")
def chain(name: str) -> str:
    """Show a chain. `finding` says whose counterexample is drawn, counted from 1; by default an unintended stall's."""
    with or_not_found():
        detail = get_chain_detail(api_context(), name)
    findings = {n: finding for n, finding in enumerate(detail.validation.findings, 1) if finding.run}
    drawn = int_argument("finding")
    if drawn is None and detail.summary.stalls_on_purpose:
        drawn = 0
    elif drawn is None:
        drawn = next((n for n, finding in findings.items() if finding.code.startswith("stall")), 0)
    graph = detail.chain and graph_of(name, detail.chain.rule_set)
    if (finding := findings.get(drawn)) and finding.run:
        graph = graph_of_stall(name, finding.run, "")
    return render_template(
        "chains/chain.html",
        detail=detail,
        graph=graph,
        drawn=drawn if finding else 0,
        growth=_growth(detail),
        relations=get_chain_relations(api_context(), name),
    )


def _growth(detail: ChainDetail) -> tuple[list[str], Markup | None]:
    """Return the forecast's sentences and its chart in two sizes, or just why there is no forecast."""
    if detail.settings_error:
        return ["There is none until the settings can be read."], None
    try:
        forecast = forecast_chain(api_context(), str(g.site.folder.root / detail.summary.file))
    except ChainflowError as error:
        return [str(error)], None
    chart, sizes = growth_chart_of(forecast), (growth_chart.WIDE, growth_chart.NARROW)
    drawn = "".join(growth_chart.as_svg(chart, embedded=True, size=size) for size in sizes)
    return list(forecast_summary(forecast)), Markup(drawn)
