"""Open a run: find or make its instance, refuse what must be refused, and store it with its steps."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from chainflow.connections.concealing import Revealer
from chainflow.connections.secrets import MissingSecret
from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, bind, written
from chainflow.engine.deadlines import registration
from chainflow.engine.launch import checks, once, repeated_rows
from chainflow.engine.launch.chunk_history import Definition
from chainflow.engine.launch.identity import Identity, describe, identify, nested_identity
from chainflow.engine.restart.initial_steps import planned_steps
from chainflow.engine.restart.overrides import Steering
from chainflow.engine.restart.plan import Earlier, Fate, Plan
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.recall import refuse_while_placed
from chainflow.engine.runtime.repository import close_unowned
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import InstanceRecord, LogEntry, RunRecord
from chainflow.protocols.states import RunState
from chainflow.store import definitions, instances, journal, roles, runs, switches
from chainflow.workspace.files import Workspace


class Nesting(NamedTuple):
    parent: RunRecord
    step: str
    # The step's epoch is the nested instance's generation: while it stays, the nested chain restarts.
    epoch: str
    # The parent's definition, and the step as the outermost run spells it, like "outer.inner.".
    chain: Chain
    path: str


@dataclass(frozen=True, kw_only=True)
class Launch:
    chain: Chain
    given: Mapping[str, object]
    # In the zone that the run is to see.
    planned: datetime
    user: str
    job: str | None = None
    # The job starts it for the planned time, which may then join the identity.
    is_firing: bool = False
    # For a restart of a given run, whose instance is meant whatever the parameters say today.
    instance_id: int | None = None
    nesting: Nesting | None = None
    again: bool = False
    steering: Steering = field(default_factory=Steering)
    start_at: Sequence[str] = ()
    reason: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # The parent's, for a nested chain, whose parameters may be made from values that hold secrets.
    revealer: Revealer = field(default_factory=lambda: Revealer(Path()), compare=False)
    # With it, a restart can tell before it begins that a connection or a list of files has changed.
    workspace: Workspace | None = None


@dataclass(frozen=True)
class Opening:
    """All that opening a run would do."""

    launch: Launch
    identity: Identity
    params: Mapping[str, Value]
    instance: InstanceRecord | None
    last: RunRecord | None
    # Set if this is a restart.
    earlier: Earlier | None
    plan: Plan
    objections: list[str]
    # Of rows that it would insert a second time.
    warnings: list[str]


def prepare(tx: Connection, launch: Launch, now: datetime) -> Opening:
    """Changes nothing. Raises Refused or BadInput."""
    chain = launch.chain
    _check_enabled(tx, chain)
    if not launch.nesting:
        roles.check_published(tx, chain)
    params = bind(chain.spec.params, launch.given, launch.planned)
    identity, instance = _instance_of(tx, launch, params)
    last = next(iter(runs.latest(tx, instance_id=instance.id)), None) if instance else None
    earlier = None
    same = {name: value for name, value in params.items() if chain.spec.params[name].identifying}
    # A nested instance is known by its step, so its parameters can change. Its results then no longer count.
    is_other_work = (
        launch.nesting and last and any(_differs(launch, last.params.get(n), v) for n, v in same.items())
    )
    if instance and _is_restart(tx, launch, instance, last, now) and last and not is_other_work:
        earlier = checks.earlier_of(tx, last, chain)
        steering = checks.with_pending(launch.steering, earlier, chain)
        launch = replace(launch, planned=last.planned, job=launch.job or last.job_name, steering=steering)
        params = bind(chain.spec.params, {**launch.given, **same}, launch.planned)
    _check_steering(launch, earlier)
    plan = checks.plan_run(tx, chain, instance, earlier, launch.steering)
    parent, path = (launch.nesting.chain, launch.nesting.path) if launch.nesting else (None, "")
    # A firing whose planned time joins the identity is other work than any start with the same parameters.
    known = None if "(job)" in identity.values else params
    start = once.Start(chain, instance, known, launch.planned, plan, launch.steering, parent, path)
    objections = [
        *once.refusal_reasons(tx, start),
        *checks.objections(tx, chain, instance, plan, launch.steering, path),
    ]
    today = Definition(chain, params, launch.planned, launch.workspace)
    if instance and any("--again" in objection for objection in objections):
        caveat = repeated_rows.again_caveat(tx, today, instance)
        objections = [objection.replace("add --again", f"add --again{caveat}") for objection in objections]
    plan, refusals, warnings = repeated_rows.review(tx, today, instance, earlier, plan, launch.steering)
    return Opening(launch, identity, params, instance, last, earlier, plan, objections + refusals, warnings)


def open_run(tx: Connection, opening: Opening, now: datetime) -> RunRecord:
    """The run is QUEUED and has no owner yet. Raises Refused before it has written anything."""
    checks.refuse_if_any(opening.objections)
    launch, last, earlier, nesting = opening.launch, opening.last, opening.earlier, opening.launch.nesting
    if last and not last.ended_at:
        close_unowned(tx, last, f"closed by {launch.user}, to start its instance anew", now)
    instance = _begun_instance(tx, opening)
    definitions.pin(tx, launch.chain)
    start_at = _start_at(opening)
    run = RunRecord(
        instance_id=instance.id,
        generation=instance.generation,
        chain_name=launch.chain.name,
        job_name=launch.job,
        digest=launch.chain.digest,
        params={
            name: launch.revealer.revealed.conceal(written(value)) for name, value in opening.params.items()
        },
        planned_at=launch.planned,
        timezone=str(launch.planned.tzinfo),
        options=dict(launch.options) | ({"start_at": start_at} if start_at else {}),
        user_name=launch.user,
        restart_of=earlier.run_id if earlier else None,
        parent_id=nesting.parent.id if nesting else None,
        parent_step=nesting.step if nesting else None,
        created_at=now,
    )
    runs.add(tx, run, planned_steps(launch.chain, opening.plan, earlier, launch.steering, start_at))
    journal.write(tx, _audit(opening, run))
    registration.attach(tx, opening, run)
    return run


def _differs(launch: Launch, stored: str | None, value: Value) -> bool:
    try:
        return launch.revealer.reveal(stored) not in (None, written(value))
    except MissingSecret:
        return True  # Today's value could be revealed, so it is not made from the secret that is gone.


def _check_enabled(tx: Connection, chain: Chain) -> None:
    if not switches.is_enabled(tx, "chain", chain.name, default=chain.spec.enabled):
        raise Refused(
            f"the chain {chain.name} is disabled. To enable it: chainflow enable chain {chain.name}"
        )


def _instance_of(
    tx: Connection, launch: Launch, params: Mapping[str, Value]
) -> tuple[Identity, InstanceRecord | None]:
    if launch.instance_id:
        instance = instances.get(tx, launch.instance_id)
        return Identity(instance.key, instance.identity), instance
    if launch.nesting:
        identity = nested_identity(launch.nesting.parent.instance_id, launch.nesting.step)
    else:
        firing = (launch.job, launch.planned) if launch.job and launch.is_firing else None
        identity = identify(launch.chain, params, firing)
    return identity, instances.find(tx, launch.chain.name, identity.key)


def _is_restart(
    tx: Connection, launch: Launch, instance: InstanceRecord, last: RunRecord | None, now: datetime
) -> bool:
    if launch.nesting:
        return instance.generation == launch.nesting.epoch
    name, run = describe(instance.chain_name, instance.identity), f", as run {last.id}" if last else ""
    if last and is_driven(tx, last, now):
        raise Refused(f"{name} is already running{run}. To watch it: chainflow show {last.id}")
    if last:
        refuse_while_placed(tx, last)
    if last and last.state is RunState.QUEUED and not last.driver_id:
        raise Refused(f"{name} is waiting for a scheduler{run}. To run it here: chainflow resume {last.id}")
    if instance.outcome and not launch.again:
        past = "has already succeeded" if instance.outcome == RunState.SUCCEEDED else "was abandoned"
        today = Definition(launch.chain, {}, launch.planned, launch.workspace)
        caveat = repeated_rows.again_caveat(tx, today, instance)
        raise Refused(f"{name} {past}{run}. To redo it from nothing, add --again{caveat}")
    return not launch.again


def _check_steering(launch: Launch, earlier: Earlier | None) -> None:
    if launch.start_at and earlier:
        raise BadInput(
            f"this restarts run {earlier.run_id}, which goes on from where it failed. To go further back,"
            " use --from STEP; to begin anew at a step, add --again, which writes rows again."
        )
    if launch.steering.from_steps and not earlier and not launch.nesting:
        raise BadInput("--from is for a restart, and this run begins from nothing. Did you mean --start-at?")


def _begun_instance(tx: Connection, opening: Opening) -> InstanceRecord:
    launch, instance = opening.launch, opening.instance
    generation = launch.nesting.epoch if launch.nesting else uuid.uuid4().hex
    if instance is None:
        instance = InstanceRecord(
            chain_name=launch.chain.name,
            key=opening.identity.key,
            identity=dict(opening.identity.values),
            generation=generation,
            parent_id=launch.nesting.parent.instance_id if launch.nesting else None,
        )
        instances.add(tx, instance)
    else:
        instances.reopen(tx, instance, instance.generation if opening.earlier else generation)
    return instance


def _start_at(opening: Opening) -> list[str]:
    """No rule started these steps, so a restart must, unless it goes back to before them."""
    entries = opening.plan.entries
    if opening.earlier is None:
        return list(opening.launch.start_at)
    return [s for s in opening.earlier.start_at if s in entries and entries[s].fate is not Fate.FORGOTTEN]


def _audit(opening: Opening, run: RunRecord) -> list[LogEntry]:
    launch = opening.launch
    words = [*launch.steering.words(), *(f"--start-at {step}" for step in launch.start_at)]
    if opening.earlier:
        operation, words = "RESTART", [f"of run {opening.earlier.run_id}", *words]
    else:
        operation = "AGAIN" if opening.instance else "REQUEST"
    info = "; ".join(filter(None, [" ".join(words), launch.reason]))
    if operation == "REQUEST" and not info:
        return []
    return [run.entry(run.created_at, operation, user_name=launch.user, info=info or None)]
