"""Describe a request for approval as the store has it."""

from collections.abc import Collection
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.serialize import Hidden, Key
from chainflow.protocols.approvals import ApprovalRequest, DecisionKind, HashedFile
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import StepState
from chainflow.store.queries import approvals, runs

if TYPE_CHECKING:
    from chainflow.engine.approvals.tally import Tally


class DecisionReport(NamedTuple):
    """Says what one person has decided and, if that no longer counts, why."""

    person: str
    decision: DecisionKind
    reason: str | None
    at: datetime
    run: int
    fingerprint: str
    void: str | None


class ApprovalReport(NamedTuple):
    """Describes what a step asks people to approve, and who has decided."""

    run: int
    chain: str
    params: dict[str, str]
    step: str
    by: str
    needed: Annotated[int, Key("count")]
    text: str
    files: list[HashedFile]
    fingerprint: str
    asked_at: Annotated[datetime, Key("asked")]
    times_out_at: Annotated[datetime | None, Key("times_out")]
    approved_by: list[str]
    missing: int
    decisions: list[DecisionReport]
    summary: str
    # Why it takes no more decisions, if it does not.
    closed: Hidden[str | None]
    tally: Hidden["Tally"]

    @property
    def is_pending(self) -> Annotated[bool, Key("pending")]:
        return bool(self.missing and not self.closed)


def describe(tx: Connection, request: ApprovalRequest, now: datetime) -> ApprovalReport:
    """Describe the latest request of a step."""
    from chainflow.engine.approvals import tally

    counted, terms = tally.read(tx, request), request.terms
    run, step = runs.get(tx, request.run_id), runs.get_step(tx, request.run_id, request.step_name)
    assert run is not None
    closed = f"it was {counted.summary}" if counted.rejection else _why_closed(tx, run, step, now)
    is_settled = counted.rejection or not counted.missing
    return ApprovalReport(
        run=run.id,
        chain=request.chain_name,
        params=request.params,
        step=step.name,
        by=terms.by,
        needed=terms.needed,
        text=terms.text,
        files=list(terms.files),
        fingerprint=terms.fingerprint,
        asked_at=request.asked_at,
        times_out_at=None if closed else step.due_at,
        approved_by=counted.approvers,
        missing=counted.missing,
        decisions=[
            DecisionReport(
                *(each.person, each.decision, each.reason, each.decided_at),
                *(each.request.run_id, each.request.terms.fingerprint, each.void_reason),
            )
            for each in counted.decisions
        ],
        summary=closed if closed and not is_settled else counted.summary,
        closed=closed,
        tally=counted,
    )


def approvals_of(tx: Connection, run_id: int, now: datetime) -> list[ApprovalReport]:
    """Describe the approvals that a run has asked for."""
    latest = {request.step_name: request for request in approvals.requests_of(tx, run_id)}
    return [describe(tx, request, now) for request in latest.values()]


def pending_approvals(
    tx: Connection, now: datetime, chains: Collection[str] | None = None
) -> list[ApprovalReport]:
    """Describe the approvals that wait for somebody, in these chains or in all, the oldest first."""
    requests = (each for each in approvals.open_requests(tx) if chains is None or each.chain_name in chains)
    return [report for request in requests if (report := describe(tx, request, now)).is_pending]


def _why_closed(tx: Connection, run: RunRecord, step: StepRecord, now: datetime) -> str | None:
    """Say why a step does not wait. It may be so although no driver has been there to end it."""
    if step.result or step.state not in (StepState.RUNNING, StepState.STALLED):
        return f"{step.name} is {(step.result or step).state}"
    if step.stopping or run.pending_final_state or run.ended_at:
        return f"{step.name} has been stopped"
    if step.due_at and step.due_at <= now:
        return f"{step.name} has timed out"
    parent = runs.get(tx, run.parent_id) if run.parent_id else None
    if parent and _why_closed(tx, parent, runs.get_step(tx, parent.id, str(run.parent_step)), now):
        # It names no step there, since that chain may be hidden from the asker.
        return "the step that it is nested in has been stopped or has timed out"
    return None
