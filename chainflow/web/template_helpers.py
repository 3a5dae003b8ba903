"""Define what the templates may call. All that they print is escaped, except the SVG that `drawing` has escaped."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from chainflow.api import text
from chainflow.api.runs import failures
from chainflow.api.runs.detail import RunDetail
from chainflow.definitions.params import written
from chainflow.drawing import graph_svg
from chainflow.drawing.graph import Graph, graph_of
from chainflow.protocols.errors import BadInput, counted, listing
from chainflow.protocols.formats import write_duration
from chainflow.protocols.text import shell_word
from chainflow.web.timeline import timeline

# A tone is a colour. Each state has a sign as well, so that colour never speaks alone.
_STATE_STYLES = {
    state: (tone, sign)
    for tone, sign, states in [
        ("good", "✓", "SUCCEEDED PROVED MET ON_TIME KEPT"),
        ("bad", "✕", "FAILED DEAD BROKEN INVALID ERROR MISSED"),
        ("bad", "!", "STALLS BLOCKED UNDECIDED LIKELY_LATE NO_SCHEDULER NO_WORKER RULE_ERROR CLOCK_JUMP"),
        ("bad", "!", "REFUSED WAIT_ERROR"),
        ("warn", "!", "CHAIN_STALLED STALLED STALLS_IF_STOPPED WARNING AT_RISK MET_LATE UNDELIVERED"),
        ("warn", "!", "ASSUMED LEAVE_STALE OVERDUE SKIPPED UNMET_NEED"),
        ("warn", "■", "STOPPED"),
        ("warn", "‖", "PAUSED"),
        ("idle", "‖", "STALLS_ON_PURPOSE"),
        ("busy", "▸", "RUNNING RUN FINISH"),
        ("busy", "↻", "RETRY_SCHEDULED REDONE FORGOTTEN REDO RESTART"),
        ("busy", "…", "SCHEDULED QUEUED"),
        ("idle", "–", "DISABLED ABANDONED"),  # noqa: RUF001
        # What a correction or a backfill plans for an instance.
        ("busy", "↻", "REDO RESTART"),
        ("busy", "▸", "RUN FINISH"),
        ("warn", "!", "LEAVE_STALE"),
        ("bad", "✕", "REFUSED"),
        # The states of a business date, and of a run in a plan.
        ("good", "✓", "DONE"),
        ("bad", "∅", "MISSING"),
        ("warn", "↻", "STALE"),
        ("warn", "!", "LATE"),
        ("busy", "…", "WAITING DEFERRED"),
        ("busy", "↻", "RESTARTING"),
        ("idle", "○", "UPCOMING PLANNED"),
        ("idle", "?", "UNKNOWN"),
    ]
    for state in states.split()
}


def configure_environment(environment: Environment, url_for: Callable[..., str] | None) -> None:
    """Add our filters and functions to a Jinja environment. With no `url_for`, pages have no links."""
    environment.autoescape, environment.undefined = True, StrictUndefined
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters.update(
        state_style=_state_style,
        local=text.local_time,
        relative=_relative,
        span=_span,
        strip_control_codes=text.strip_control_codes,
        one_line=text.one_line,
        written=written,
        counted=counted,
        listing=listing,
        shell_word=shell_word,
        profile_flag=lambda profile: f"--profile {profile} " if profile else "",
        pretty=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    )
    environment.globals.update(
        url_for=url_for,
        elapsed=text.elapsed,
        find_failures=failures.find_failures,
        runs_with_unmet_rules=failures.runs_with_unmet_rules,
        walk_steps=failures.walk_steps,
        awaited_events=failures.awaited_events,
        repairable_steps=failures.repairable_steps,
        unmet_rules_by_relevance=failures.unmet_rules_by_relevance,
        timeline=timeline,
        graph_svg=_graph_svg,
        graph_of_run=_graph_of_run,
    )


def _state_style(state: str) -> tuple[str, str]:
    return _STATE_STYLES.get(state.upper().replace(" ", "_"), ("idle", "·"))


def _relative(moment: datetime, now: datetime) -> str:
    span = moment.astimezone(UTC) - now
    if abs(span) < timedelta(minutes=1):
        return f"in {span.seconds}s" if span > timedelta() else "just now"
    words = write_duration(timedelta(minutes=abs(span) // timedelta(minutes=1)))
    return f"in {words}" if span > timedelta() else f"{words} ago"


def _span(span: float | timedelta) -> str:
    return write_duration(abs(span if isinstance(span, timedelta) else timedelta(seconds=span)))


def _graph_of_run(detail: RunDetail) -> Graph:
    states = {step.name: detail.report.state_of(step) for step in detail.report.steps}
    return graph_of(detail.chain.name, detail.chain.rule_set, states)


def _graph_svg(graph: Graph, url_for: Callable[..., str] | None = None, run: str = "") -> Markup | None:
    """Draw a graph, or return None if it is too large. Given a run, each step links to its page."""

    def link(step: str) -> str:
        return url_for("pages.step", run=run, name=step) if url_for else ""

    try:
        return Markup(graph_svg.as_svg(graph, embedded=True, link=link if url_for and run else None))
    except BadInput:
        return None
