"""Record how an attempt ended, wherever it ran."""

from datetime import datetime

from chainflow.engine.runtime.recovery import recover_step
from chainflow.engine.state.run import LiveRun
from chainflow.executors.messages import LeaseExpired
from chainflow.protocols.errors import BadInput
from chainflow.protocols.masked import Masked
from chainflow.protocols.states import StepState, StepStatus
from chainflow.steps.task import Outcome


def record_outcome(run: LiveRun, step: str, outcome: Outcome, now: datetime) -> None:
    is_whole = run.definition(step).partition and not run.steps[step].part_of
    if isinstance(outcome, LeaseExpired):
        recover_step(run, step, now, str(outcome.error))
    elif is_whole and outcome.status.state is StepState.SUCCEEDED:
        split(run, step, outcome.output, now)
    else:
        run.end_attempt(step, outcome, now)


def split(run: LiveRun, step: str, plan: list[tuple[str, object]], now: datetime) -> None:
    try:
        if run.steps[step].stopping:
            run.end_attempt(step, Outcome(StepStatus.stopped()), now)
        else:
            run.split(step, _with_distinct_labels(plan), now)
    except BadInput as error:
        run.end_attempt(step, Outcome(StepStatus.failed(), str(error)), now)


def _with_distinct_labels(plan: list[tuple[str, object]]) -> list[tuple[str, object]]:
    """Number the labels that look like another once they are masked, since a part is stored under what is shown."""
    taken = {label for label, _ in plan if not isinstance(label, Masked)}
    distinct = []
    for number, (label, value) in enumerate(plan, 1):
        text = label
        while isinstance(text, Masked) and str(text) in taken:
            text = Masked(f"{text} ({number})", text.pieces)
        taken.add(str(text))
        distinct.append((text, value))
    return distinct
