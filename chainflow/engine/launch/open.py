"""Open a run: find or make its instance, refuse what must be refused, and store it with its steps."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, bind, written
from chainflow.engine.deadlines import registration
from chainflow.engine.launch import admission, checks, hints, once, repeated_rows
from chainflow.engine.launch.chunk_history import BoundChain
from chainflow.engine.launch.identity import Identity, identify, nested_identity
from chainflow.engine.needs import opening, requirements, waiting, waivers
from chainflow.engine.restart.approvals import refuse_ways_round
from chainflow.engine.restart.initial_steps import keep_once_outputs, planned_steps
from chainflow.engine.restart.overrides import with_unused
from chainflow.engine.restart.plan import Disposition, PreviousRun, RestartPlan
from chainflow.engine.runtime.recovery import close_unowned
from chainflow.protocols.errors import Refused
from chainflow.protocols.records import InstanceRecord, LogEntry, RestartOverrides, RunOptions, RunRecord
from chainflow.protocols.secrets import MissingSecret, Revealer
from chainflow.protocols.wording import (
    Surface,
    current_surface,
    enable_chain,
)
from chainflow.store.admin import roles
from chainflow.store.queries import (
    approvals,
    audit_log,
    catalog,
    dated_instances,
    definitions,
    instances,
    runs,
)
from chainflow.workspace.files import Workspace

if TYPE_CHECKING:
    from chainflow.needs.resolver import NeedResolver


class ParentRef(NamedTuple):
    """The `chain` step that a nested run is started for."""

    run: RunRecord
    step: str
    # The step's epoch is the nested instance's generation: while it stays, the nested chain restarts.
    epoch: str
    # The parent's definition, and the step as the outermost run spells it, like "outer.inner.".
    chain: Chain
    path: str


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """A request to start a chain. If its instance has an unfinished run, that makes it a restart."""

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
    parent: ParentRef | None = None
    again: bool = False
    # A run of the instance that is queued, and has no driver, gives way to this one.
    replaces_queued: bool = False
    overrides: RestartOverrides = field(default_factory=RestartOverrides)
    start_at: Sequence[str] = ()
    reason: str | None = None
    options: RunOptions = field(default_factory=RunOptions)
    # The parent's, for a nested chain, whose parameters may be made from values that hold secrets.
    revealer: Revealer = field(default_factory=Revealer, compare=False)
    # With it, a restart can tell before it begins that a connection or a list of files has changed.
    workspace: Workspace | None = None
    # The needs to go without, as a person typed them.
    waive: Sequence[str] = ()
    # It is refused unless its plan still has these marks.
    guard: str | None = None
    # For a chain with needs. By default, one is made from the workspace.
    resolver: "NeedResolver | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class PreparedRun:
    """All that opening a run would do."""

    request: RunRequest
    identity: Identity
    params: Mapping[str, Value]
    instance: InstanceRecord | None
    last: RunRecord | None
    # Set if this is a restart, or a redo from a step.
    previous: PreviousRun | None
    plan: RestartPlan
    # Each of these is among the reasons to refuse it.
    repeats: list[once.Repeat]
    refusal_reasons: list[str]
    # Of rows that it would insert a second time.
    warnings: list[str]

    @property
    def is_redo_from_step(self) -> bool:
        """Tell whether this keeps results of a success. It is new work all the same, with new idempotency keys."""
        return bool(self.previous and self.previous.has_succeeded and not self.request.parent)


def prepare(tx: Connection, request: RunRequest, now: datetime) -> PreparedRun:
    """Work out what the request would do, and change nothing. Raises Refused or BadInput."""
    chain = request.chain
    _check_enabled(tx, chain)
    if not request.parent:
        roles.check_published(tx, chain)
    refuse_ways_round(chain, request.overrides, request.start_at)
    params = bind(chain.spec.params, request.given, request.planned)
    identity, instance = _instance_of(tx, request, params)
    last = next(iter(runs.latest(tx, instance_id=instance.id)), None) if instance else None
    if last and not request.parent and last.options.profile not in (None, chain.profile):
        flag = f"--profile {last.options.profile}"
        profile = flag if current_surface() is Surface.COMMAND_LINE else "a server that has that profile"
        raise Refused(
            f"run {last.id} of this instance has the profile {last.options.profile}, and profiles that share a"
            f" store share its instances. Use {profile}, or a store for each profile."
        )
    previous = None
    same = {name: value for name, value in params.items() if chain.spec.params[name].identifying}
    # A nested instance is known by its step, so its parameters can change. Its results then no longer count.
    is_other_work = (
        request.parent and last and any(_differs(request, last.params.get(n), v) for n, v in same.items())
    )
    if instance and admission.is_restart(tx, request, instance, last, now) and last and not is_other_work:
        previous = checks.read_previous_run(tx, last, chain)
        overrides = with_unused(request.overrides, previous, chain)
        request = replace(
            request, planned=last.planned, job=request.job or last.job_name, overrides=overrides
        )
        params = bind(chain.spec.params, {**request.given, **same}, request.planned)
    admission.check_overrides(tx, request, previous)
    plan = checks.plan_run(tx, chain, instance, previous, request.overrides)
    parent, path = (request.parent.chain, request.parent.path) if request.parent else (None, "")
    # A firing whose planned time joins the identity is other work than any start with the same parameters.
    known = None if "(job)" in identity.values else params
    start = once.PlannedStart(chain, instance, known, request.planned, plan, request.overrides, parent, path)
    repeats = list(once.find_repeats(tx, start))
    reasons = [repeat.refusal for repeat in repeats]
    today = BoundChain(chain, params, request.planned, request.workspace)
    if instance and (limits := checks.limit_refusals(tx, chain, instance, plan, path)):
        way_out = hints.past_a_limit(tx, today, instance, request.overrides, request.again)
        reasons += [f"{limit} {way_out}" for limit in limits]
    plan, refusals, warnings = repeated_rows.review(tx, today, instance, previous, plan, request.overrides)
    return PreparedRun(
        request, identity, params, instance, last, previous, plan, repeats, reasons + refusals, warnings
    )


def open_run(tx: Connection, prepared: PreparedRun, now: datetime) -> RunRecord:
    """Store the run, QUEUED and with no owner yet, and waiting if it must. It raises before it has opened anything."""
    checks.refuse_if_any(prepared.refusal_reasons)
    request, last, previous = prepared.request, prepared.last, prepared.previous
    needs = plan_needs(tx, prepared, now)
    if last and not last.ended_at:
        close_unowned(tx, last, f"closed by {request.user}, to start its instance anew", now)
    instance = _open_instance(tx, prepared)
    definitions.pin(tx, request.chain)
    start_at = _start_at(prepared)
    run = RunRecord(
        instance_id=instance.id,
        generation=instance.generation,
        chain_name=request.chain.name,
        job_name=request.job,
        digest=request.chain.digest,
        params={
            name: request.revealer.revealed.conceal(written(value)) for name, value in prepared.params.items()
        },
        planned_at=request.planned,
        timezone=str(request.planned.tzinfo),
        options=request.options._replace(
            start_at=start_at,
            waivers=needs.waivers,
            turn=waiting.turn_for(request.chain, request.options),
            profile=request.chain.profile,
            vars=request.parent.run.options.vars if request.parent else request.chain.vars,
        ),
        user_name=request.user,
        restart_of=previous.run_id if previous else None,
        parent_id=request.parent.run.id if request.parent else None,
        parent_step=request.parent.step if request.parent else None,
        created_at=now,
    )
    steps = planned_steps(request.chain, prepared.plan, previous, request.overrides, start_at)
    if last and not previous and request.overrides.assume:
        keep_once_outputs(request.chain, steps, runs.steps_of(tx, last.id))
    runs.add(tx, run, steps)
    if request.chain.approvals and not request.parent:
        approvals.add_starter(tx, instance.id, request.user)
    waived = waivers.audit_entries(run, needs.new_waivers, request.user, request.reason, now)
    audit_log.write(tx, [*_audit(prepared, run), *waived])
    opening.on_run_opened(tx, run, request.chain, instance, needs, now)
    registration.attach_deadlines(tx, run, request.chain, last, is_firing=request.is_firing)
    return run


def plan_needs(tx: Connection, prepared: PreparedRun, now: datetime) -> opening.PlannedNeeds:
    """Work out the needs that the run would have. All that this writes is older instances' dates. Raises BadInput."""
    request, chain, resolver = prepared.request, prepared.request.chain, prepared.request.resolver
    if chain.spec.needs and request.workspace and not resolver:
        resolver = requirements.stored_resolver(tx, request.workspace, now)
    if chain.date_param and not request.parent:
        requirements.update_dates(tx, resolver, chain)
    inherited = prepared.last.options.waivers if prepared.previous and prepared.last else ()
    return opening.plan_needs(
        tx,
        resolver,
        chain,
        {name: written(value) for name, value in prepared.params.items()},
        None if request.options.untimed else now,
        waive=request.waive,
        reason=request.reason,
        earlier_waivers=[*request.options.waivers, *inherited],
    )


def instance_for(tx: Connection, request: RunRequest) -> tuple[Identity, InstanceRecord | None]:
    """Return the identity that the request is for, and its instance if there is one yet. Raises BadInput."""
    return _instance_of(tx, request, bind(request.chain.spec.params, request.given, request.planned))


def last_run_for(tx: Connection, request: RunRequest) -> RunRecord | None:
    """Return the latest run of the instance that the request is for, if it has had one. Raises BadInput."""
    _, instance = instance_for(tx, request)
    return next(iter(runs.latest(tx, instance_id=instance.id)), None) if instance else None


def _differs(request: RunRequest, stored: str | None, value: Value) -> bool:
    try:
        return request.revealer.reveal(stored) not in (None, written(value))
    except MissingSecret:
        return True  # Today's value could be revealed, so it is not made from the secret that is gone.


def _check_enabled(tx: Connection, chain: Chain) -> None:
    if not catalog.is_enabled(tx, "chain", chain.name, default=chain.spec.enabled):
        raise Refused(f"the chain {chain.name} is disabled. To enable it: {enable_chain(chain.name)}")


def _instance_of(
    tx: Connection, request: RunRequest, params: Mapping[str, Value]
) -> tuple[Identity, InstanceRecord | None]:
    if request.instance_id:
        instance = instances.get(tx, request.instance_id)
        return Identity(instance.key, instance.identity), instance
    if request.parent:
        identity = nested_identity(request.parent.run.instance_id, request.parent.chain, request.parent.step)
    else:
        firing = (request.job, request.planned) if request.job and request.is_firing else None
        identity = identify(request.chain, params, firing)
    return identity, instances.find(tx, request.chain.name, identity.key)


def _open_instance(tx: Connection, prepared: PreparedRun) -> InstanceRecord:
    request, instance = prepared.request, prepared.instance
    generation = request.parent.epoch if request.parent else uuid.uuid4().hex
    business_date = dated_instances.date_in(prepared.identity.values, request.chain.date_param)
    if instance is None:
        instance = InstanceRecord(
            chain_name=request.chain.name,
            key=prepared.identity.key,
            identity=dict(prepared.identity.values),
            generation=generation,
            parent_id=request.parent.run.instance_id if request.parent else None,
            business_date=business_date,
        )
        instances.add(tx, instance)
    else:
        instance.business_date = business_date
        goes_on = prepared.previous and not prepared.is_redo_from_step
        instances.reopen(tx, instance, instance.generation if goes_on else generation)
    return instance


def _start_at(prepared: PreparedRun) -> list[str]:
    """Return the steps to begin at. No rule started them, so a restart must, unless it goes back to before them."""
    entries = prepared.plan.steps
    if prepared.previous is None:
        return list(prepared.request.start_at)
    return [
        s
        for s in prepared.previous.start_at
        if s in entries and entries[s].disposition is not Disposition.FORGOTTEN
    ]


def _audit(prepared: PreparedRun, run: RunRecord) -> list[LogEntry]:
    request = prepared.request
    words = [*request.overrides.as_flags(), *(f"--start-at {step}" for step in request.start_at)]
    if prepared.previous:
        operation = "AGAIN" if prepared.is_redo_from_step else "RESTART"
        words = [f"of run {prepared.previous.run_id}", *words]
    else:
        operation = "AGAIN" if prepared.instance else "REQUEST"
    info = "; ".join(filter(None, [" ".join(words), request.reason]))
    if operation == "REQUEST" and not info:
        return []
    return [run.entry(run.created_at, operation, user_name=request.user, info=info or None)]
