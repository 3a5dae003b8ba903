"""Decide, by how its instance stands, whether a request is a restart, begins from nothing, or is refused."""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from chainflow.engine.launch import hints
from chainflow.engine.launch.chunk_history import BoundChain
from chainflow.engine.launch.identity import describe
from chainflow.engine.restart.plan import PreviousRun
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.recovery import refuse_while_on_workers
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import InstanceRecord, RunRecord
from chainflow.protocols.states import RunState
from chainflow.protocols.wording import (
    Control,
    run_action,
)
from chainflow.store.queries import instances

if TYPE_CHECKING:
    from chainflow.engine.launch.open import ParentRef, RunRequest


def is_restart(
    tx: Connection, request: "RunRequest", instance: InstanceRecord, last: RunRecord | None, now: datetime
) -> bool:
    """Tell whether the run is to keep results of the last. Raises Refused if the instance may not be run now."""
    if request.parent:
        _check_not_taken_over(request, request.parent, instance)
        return instance.generation == request.parent.epoch
    name, run = describe(instance.chain_name, instance.identity), f", as run {last.id}" if last else ""
    if last and is_driven(tx, last, now):
        raise Refused(f"{name} is already running{run}. To watch it: {run_action('show', last.id)}")
    if last:
        refuse_while_on_workers(tx, last)
    if last and not request.replaces_queued:
        _refuse_if_queued(request, last, name)
    has_results = bool(last and last.state is RunState.SUCCEEDED)
    keeps_results = bool(request.overrides.from_steps)
    if instance.outcome and (not request.again or (keeps_results and not has_results)):
        past = "has already succeeded" if instance.outcome == RunState.SUCCEEDED else "was abandoned"
        if instance.taken_over_by and instance.outcome == instances.ABANDONED:
            past, run = f"was taken over by {instance.taken_over_by}", ""
        today = BoundChain(request.chain, {}, request.planned, request.workspace)
        way_out = (
            hints.redo_from_step(request.overrides, request.start_at)
            if has_results and (keeps_results or request.overrides.redo or request.start_at)
            else hints.redo_from_nothing(tx, today, instance, request.overrides, request.again)
        )
        raise Refused(f"{name} {past}{run}. {way_out}")
    return keeps_results or not request.again


def _check_not_taken_over(request: "RunRequest", parent: "ParentRef", instance: InstanceRecord) -> None:
    """Refuse a nested run whose work a fallback has taken over, unless a person has asked for that work again."""
    is_asked_for = request.overrides.paths or (
        instance.generation != parent.epoch and not parent.run.restart_of
    )
    if instance.taken_over_by and instance.outcome == instances.ABANDONED and not is_asked_for:
        taken_over = f"{request.chain.name} was taken over by {instance.taken_over_by}."
        if request.chain.approvals:
            raise Refused(f"{taken_over} It holds an approval, so its parent cannot go on without it.")
        raise Refused(
            f"{taken_over} To go on without it, restart with --assume {parent.path.removesuffix('.')}=SUCCEEDED"
        )


def _refuse_if_queued(request: "RunRequest", last: RunRecord, name: str) -> None:
    if last.waits_for:
        # Nothing of it has begun, so it gives way to whoever asks for more than it does.
        if not (request.instance_id or request.waive or request.again):
            raise Refused(
                f"{name} is already queued, as run {last.id}, and {last.reason}."
                f" To see why: {run_action('show', last.id)}"
            )
    elif last.state is RunState.QUEUED and not last.driver_id:
        raise Refused(
            f"{name} is waiting for a scheduler, as run {last.id}. To run it here: {run_action('resume', last.id)}"
        )


def check_overrides(tx: Connection, request: "RunRequest", previous: PreviousRun | None) -> None:
    """Raise BadInput if --from or --start-at does not go with a restart, or with a start from nothing."""
    if request.start_at and previous and request.overrides.from_steps:
        raise BadInput("--from keeps the earlier results, and --start-at goes without them. Leave one out.")
    if request.start_at and previous:
        raise BadInput(
            f"this restarts run {previous.run_id}, which goes on from where it failed. To go further back,"
            " use --from STEP; to begin anew at a step, add --again, which writes rows again."
        )
    if request.overrides.from_steps and not previous and not request.parent:
        way_out = hints.from_step_of_new_instance(tx, request.chain, request.overrides)
        raise BadInput(
            f"{Control.FROM_STEP} keeps the results of an earlier run, and this is a new instance. {way_out}"
        )
