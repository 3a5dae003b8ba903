"""Take out of a run what it holds of chains that the asker may not see: those that it needs, nests or is nested in."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from chainflow.api.permissions import Permissions
from chainflow.engine.needs.remedy import mending_command
from chainflow.protocols.records import (
    AttemptRecord,
    InstanceRecord,
    LogEntry,
    RunRecord,
    Staleness,
    StepRecord,
)
from chainflow.protocols.states import TIMED_OUT, RunState
from chainflow.store.queries import instances, run_needs, runs
from chainflow.store.queries.run_needs import NeedRecord

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain

_NESTED_ERROR = "its nested chain did not succeed"
# An instance in a stored sentence is its chain's name and a date.
_INSTANCE = re.compile(r"(.*?) \d{4}-\d\d-\d\d", re.DOTALL)
# How a correction names its cause in the audit trail of each run that it opens.
_CAUSE = re.compile(r"correction of (?P<instance>.*)|backfill of (?P<job>[^:]*)", re.DOTALL)


def redacted_run(tx: Connection, permissions: Permissions, run: RunRecord) -> RunRecord:
    if not permissions.is_limited:
        return run
    shown = replace(run, job_name=run.job_name if permissions.sees_job(run.job_name) else None)
    if run.parent_id and not (
        (parent := runs.get(tx, run.parent_id)) and permissions.sees(parent.chain_name)
    ):
        shown.parent_id = shown.parent_step = None
        if RunState.STOPPED in (run.state, run.pending_final_state):
            shown.reason = None
    has_timed_out = not run.started_at and run.error_code == TIMED_OUT
    if run.waits_for == "needs" or has_timed_out:
        needed = (need.needed.chain for need in run_needs.of_run(tx, run.id))
        if not all(map(permissions.sees, needed)):
            shown.reason = "timed out waiting for its needs" if has_timed_out else "waits for its needs"
    return shown


def redacted_identity(run: RunRecord, instance: InstanceRecord) -> dict[str, str]:
    """A nested instance is also known by its outer instance and step. `run` has been redacted."""
    if instance.parent_id and not run.parent_id:
        return {name: text for name, text in instance.identity.items() if name in run.params}
    return instance.identity


def redacted_needs(permissions: Permissions, needs: Sequence[NeedRecord]) -> list[NeedRecord]:
    """Leave of a hidden need its chain, its date and whether it is met, once however many instances that is."""
    hidden: dict[object, NeedRecord] = {}
    for need in (need for need in needs if not permissions.sees(need.needed.chain)):
        bare = need.needed._replace(params=())
        if bare not in hidden or need.is_missing:
            # As after a purge, 0 says that it is met, but not by which run.
            hidden[bare] = replace(need, needed=bare, met_by=need.met_by and 0, problem=None)
    return [*(need for need in needs if permissions.sees(need.needed.chain)), *hidden.values()]


def steps_nesting_hidden(permissions: Permissions, load_chain: Callable[[], "Chain"]) -> set[str]:
    """Return the `chain` steps that have a hidden chain inside, at any depth."""
    children = load_chain().children if permissions.is_limited else {}
    return {step for step, child in children.items() if not permissions.sees_all_of(child)}


def redacted_steps(steps: list[StepRecord], nesting: Collection[str]) -> list[StepRecord]:
    """A `chain` step has the outputs and the error of the steps inside it."""
    return [
        replace(step, output=None, note=None, error=step.error and _NESTED_ERROR)
        if (step.part_of or step.name) in nesting
        else step
        for step in steps
    ]


def redacted_attempts(
    attempts: list[AttemptRecord], steps: Sequence[StepRecord], nesting: Collection[str]
) -> list[AttemptRecord]:
    names = {step.name for step in steps if (step.part_of or step.name) in nesting}
    return [
        replace(each, error=_NESTED_ERROR) if each.error and each.step_name in names else each
        for each in attempts
    ]


def redacted_audit(
    permissions: Permissions, run: RunRecord, entries: list[LogEntry], nesting: Collection[str]
) -> list[LogEntry]:
    """Keep who did what and when, but no details that name a hidden cause, or a step inside a hidden chain."""
    paths = [f"{step}{sign}".casefold() for step in nesting for sign in ".["]

    def is_hidden(entry: LogEntry) -> bool:
        if entry.at == run.created_at and not all(map(permissions.sees, run.options.fallback_for)):
            return True
        if cause := _CAUSE.search(entry.info or ""):
            instance, job = cause.groups()
            if not (permissions.sees_job(job) if instance is None else _sees_instance(permissions, instance)):
                return True
        return any(path in f"{entry.step_name} {entry.info}".casefold() for path in paths)

    if not permissions.is_limited:
        return entries
    return [replace(entry, step_name=None, info=None) if is_hidden(entry) else entry for entry in entries]


def explain_staleness(
    tx: Connection, permissions: Permissions, staleness: Staleness
) -> tuple[str, tuple[str, ...]]:
    """Return why an instance is stale, and the words of the command that mends that, if the asker may know them."""
    if permissions.is_limited and not (
        permissions.sees(instances.get(tx, staleness.origin).chain_name)
        and all(_sees_instance(permissions, each) for each in (staleness.redone, staleness.through) if each)
    ):
        return "it used something that has since been redone", ()
    return str(staleness), mending_command(tx, staleness)


def _sees_instance(permissions: Permissions, text: str) -> bool:
    return bool((found := _INSTANCE.match(text)) and permissions.sees(found[1]))
