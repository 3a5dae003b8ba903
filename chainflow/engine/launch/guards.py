"""Make the marks by which a start is refused if its plan has changed."""

from collections.abc import Iterator
from datetime import date

from sqlalchemy import Connection

from chainflow.engine.launch.open import PreparedRun
from chainflow.engine.restart.plan import RestartPlan
from chainflow.engine.runtime.command_guards import RunMarks
from chainflow.protocols.guards import mark
from chainflow.protocols.records import RunRecord


def start_mark(tx: Connection, prepared: PreparedRun) -> str:
    """Mark a start by its definition, its dates, its instance's state, and what it keeps, redoes and writes twice."""
    instance = prepared.instance
    # A default date moves on at midnight. Other defaults may follow the clock, and could then never be confirmed.
    dates = sorted((name, str(value)) for name, value in prepared.params.items() if type(value) is date)
    return mark(
        "start",
        prepared.request.chain.digest,
        dates,
        instance and (instance.id, instance.generation, str(instance.outcome)),
        prepared.last and last_run_mark(tx, prepared.last),
        list(_dispositions(prepared.plan)),
        prepared.warnings,
    )


def last_run_mark(tx: Connection, last: RunRecord) -> str:
    """Mark the latest run of an instance, which a restart or an abandonment would close."""
    return mark("last", last.state.value, RunMarks(tx, last.id).of_run())


def _dispositions(plan: RestartPlan, path: str = "") -> Iterator[tuple[str, str]]:
    yield from ((path + step, entry.disposition.value) for step, entry in plan.steps.items())
    for name, inner in sorted(plan.nested.items()):
        yield from _dispositions(inner, f"{path}{name}.")
