"""Make the records from which to predict a run that does not exist yet: a new one, or a restart."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from chainflow.definitions.chain import Chain
from chainflow.protocols.records import PendingResult, RunRecord, StepRecord
from chainflow.protocols.states import RunState, StepState


def unstarted_run(chain: Chain, planned: datetime) -> RunRecord:
    return RunRecord(
        instance_id=0,
        generation="",
        chain_name=chain.name,
        digest="",
        params={},
        planned_at=planned,
        timezone=str(planned.tzinfo),
        user_name="",
        created_at=planned,
    )


def unstarted_steps(chain: Chain) -> dict[str, StepRecord]:
    return {
        name: StepRecord(
            name=name, position=place, skip=step.skip, pause=step.pause, pause_before=step.pause_before
        )
        for place, (name, step) in enumerate(chain.steps.items())
    }


def needs_restart(run: RunRecord, steps: Iterable[StepRecord]) -> bool:
    """Tell whether the run has failed, or has stalled with no pause or nested run that could go on."""
    if run.state is RunState.CHAIN_STALLED:
        return not any(step.state in (StepState.PAUSED, StepState.STALLED) for step in steps)
    return run.state in (RunState.FAILED, RunState.STOPPED)


def as_restarted(
    chain: Chain, run: RunRecord, steps: Mapping[str, StepRecord]
) -> tuple[RunRecord, dict[str, StepRecord]]:
    """Return a restart that keeps what has succeeded, and does all the rest from its beginning."""
    restarted = unstarted_steps(chain)
    for name, step in restarted.items():
        old = steps[name]
        if old.result and old.result.state is StepState.SUCCEEDED and chain.steps[name].on_restart == "keep":
            step.pending_result, step.counters, step.pause = PendingResult(old.result), old.counters, False
    return replace(run, state=RunState.QUEUED, restart_of=None, started_at=None, ended_at=None), restarted
