"""Word the way out of a refusal to run an instance again. Each goes by the options given, so that it works as told."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.launch.chunk_history import BoundChain
from chainflow.engine.launch.repeated_rows import again_caveat
from chainflow.notify.notice import command_line
from chainflow.protocols.errors import listing
from chainflow.protocols.records import InstanceRecord, RestartOverrides, RunRecord
from chainflow.protocols.states import RunState
from chainflow.protocols.wording import (
    Control,
    Surface,
    add,
    by_surface,
    current_surface,
    run_action,
)
from chainflow.store.queries import instances, runs


def redo_from_step(overrides: RestartOverrides, start_at: Sequence[str]) -> str:
    """Say how to redo a part of an instance that has succeeded, for somebody who has named a step."""
    steps = overrides.from_steps or overrides.redo or start_at
    settings = add(Control.AGAIN(), *map(Control.FROM_STEP, () if overrides.from_steps else steps))
    instead = ", and leave out --start-at" if start_at else ""
    return f"To redo it from {listing(steps)} on, keeping the earlier results, {settings}{instead}"


def redo_from_nothing(
    tx: Connection, today: BoundChain, instance: InstanceRecord, overrides: RestartOverrides, again: bool
) -> str:
    """Say how to redo a finished instance. --from cannot keep the results of one that was abandoned or purged."""
    lost = (
        "Its results have been purged. "
        if overrides.from_steps and instance.outcome == RunState.SUCCEEDED
        else ""
    )
    return f"{lost}To redo it from nothing, {_from_nothing(tx, today, instance, overrides, again)}"


def past_a_limit(
    tx: Connection, today: BoundChain, instance: InstanceRecord, overrides: RestartOverrides, again: bool
) -> str:
    abandon = by_surface(
        command_line="chainflow abandon", page="“Abandon”", http_api="POST /runs/RUN/abandon"
    )
    give_up = "" if instance.outcome else f"; to give it up, use {abandon}"
    return f"To begin from nothing, {_from_nothing(tx, today, instance, overrides, again)}{give_up}."


def from_step_of_new_instance(tx: Connection, chain: Chain, overrides: RestartOverrides) -> str:
    """Say what may have been meant by --from on a start that has no earlier run."""
    start_at = "To begin at a step, with no earlier results, use --start-at."
    if current_surface() is not Surface.COMMAND_LINE:  # No other has that option.
        start_at = f"To run this one, leave out {Control.FROM_STEP}."
    if not (found := runs.latest(tx, chain_name=chain.name, parent_id=None)):
        return start_at
    command = _restart_command(tx, found[0], overrides, again=False)
    return f"For the chain's latest run: {command}\n{start_at}"


def restart_outermost(tx: Connection, nested: RunRecord, overrides: RestartOverrides, again: bool) -> str:
    """Say how to do through the outermost run what was asked of one that is nested in it."""
    root, path = nested, ""
    while root.parent_id and (parent := runs.get(tx, root.parent_id)):
        root, path = parent, f"{root.parent_step}.{path}"
    inside = overrides.under(path[:-1])
    if instances.get(tx, root.instance_id).outcome == RunState.SUCCEEDED and not inside.from_steps:
        step = runs.get_step(tx, nested.parent_id or 0, str(nested.parent_step))
        # A part is redone from a step inside it, or else with the other parts.
        whole = path[:-1].removesuffix(step.name) + (step.part_of or step.name)
        inside = replace(inside, from_steps=[whole] if again or not inside.redo else inside.redo)
    return f"run {nested.id} is nested in run {root.id}. Restart that: {_restart_command(tx, root, inside, again)}"


def _restart_command(tx: Connection, run: RunRecord, overrides: RestartOverrides, again: bool) -> str:
    outcome = instances.get(tx, run.instance_id).outcome
    if outcome == instances.ABANDONED:
        overrides = replace(overrides, from_steps=())
    if current_surface() is not Surface.COMMAND_LINE:
        settings = [*map(Control.FROM_STEP, overrides.from_steps), *map(Control.REDO_STEP, overrides.redo)]
        return run_action("restart", run.id, *([Control.AGAIN()] if again or outcome else []), *settings)
    words = (word for flag in overrides.as_flags() for word in flag.split(" ", 1))
    return command_line("restart", run.id, *(["--again"] if again or outcome else []), *words)


def _from_nothing(
    tx: Connection, today: BoundChain, instance: InstanceRecord, overrides: RestartOverrides, again: bool
) -> str:
    changes = [f"leave out {Control.FROM_STEP}"] if overrides.from_steps else []
    changes += [] if again else [add(Control.AGAIN())]
    return " and ".join(changes) + again_caveat(tx, today, instance)
