"""One step as a row of a table."""

from datetime import datetime

from chainflow.api.text import elapsed, step_note
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState

HEADER = ("STEP", "STATE", "CODE", "EXIT STATUS", "TOOK", "NOTE")


def row(step: StepRecord, now: datetime) -> tuple[str, ...]:
    code = str(step.error_code) if step.error_code else ""
    took = "" if step.state is StepState.NOT_STARTED else elapsed(step.started_at, step.ended_at or now)
    return step.name, step.state.value, code, step.exit_status or "", took, step_note(step, now)
