"""Count the decisions on a request, and void those that no longer count.

The driver and whoever decides both do this, each under the store's lock, so they cannot disagree.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.people import PersonEntry, listed_name, listed_person, name_of_account
from chainflow.protocols.approvals import (
    APPROVE,
    REJECT,
    VOID,
    ApprovalRequest,
    DecisionKind,
    DecisionRecord,
    people_of,
)
from chainflow.protocols.errors import listing
from chainflow.protocols.people import Person, name_key
from chainflow.store.queries import approvals, audit_log, runs

People = Mapping[str, PersonEntry]
# The audit trail's name for who has voided an approval.
_VOIDED_BY = "chainflow"


@dataclass(frozen=True)
class Tally:
    """How a request stands."""

    request: ApprovalRequest
    # All on its step, in this run and in those that it restarts.
    decisions: list[DecisionRecord]
    starters: Collection[str]

    @property
    def approvals(self) -> list[DecisionRecord]:
        return [
            each for each in self.decisions if each.decision is DecisionKind.APPROVED and not each.void_reason
        ]

    @property
    def approvers(self) -> list[str]:
        return list({name_key(each.person): each.person for each in self.approvals}.values())

    @property
    def missing(self) -> int:
        return max(0, self.request.terms.needed - len(self.approvers))

    @property
    def rejection(self) -> DecisionRecord | None:
        on_this = (each for each in self.decisions if each.request.id == self.request.id)
        return next((each for each in on_this if each.decision is DecisionKind.REJECTED), None)

    @property
    def summary(self) -> str:
        """Say who has decided, and what is missing."""
        terms, approved = self.request.terms, f"approved by {listing(self.approvers)}"
        if rejection := self.rejection:
            return f"rejected by {rejection.person}: {rejection.reason or 'no reason given'}"
        if not self.missing:
            return approved
        if self.approvers:
            return f"{approved}; waits for {self.missing} more of {terms.by}"
        return f"waits for approval by {people_of(terms.by, terms.needed)}"

    def was_started_by(self, name: str, people: People) -> bool:
        # A run may have been started from an account before `people` said whose it is.
        names = [*self.starters, *filter(None, (name_of_account(people, each) for each in self.starters))]
        return name_key(name) in map(name_key, names)

    def bar_to(self, person: Person, people: People) -> str | None:
        """Say why this person may not decide, or return None if they may."""
        if not person.is_in(self.request.terms.by):
            return f"{person.name} is not in the group {self.request.terms.by}"
        if self.was_started_by(person.name, people):
            return f"{person.name} has started or restarted this instance"
        return None


def read(tx: Connection, request: ApprovalRequest) -> Tally:
    decisions = approvals.decisions_on(tx, request.step_key)
    return Tally(request, decisions, approvals.starters(tx, request.root_instance_id))


def ask(tx: Connection, request: ApprovalRequest) -> Tally:
    """Store a request. Earlier approvals count for it only if they were given for the same terms."""
    return review(tx, approvals.add_request(tx, request), None, request.asked_at)


def review(tx: Connection, request: ApprovalRequest, people: People | None, now: datetime) -> Tally:
    """Void the approvals that no longer count. Without `people`, nobody's group is looked at."""
    tally = read(tx, request)
    for approval in tally.approvals:
        if why := _why_void(tally, approval, people):
            _void(tx, request, approval, why, now)
    return read(tx, request)


def record(tx: Connection, tally: Tally, decision: DecisionRecord) -> None:
    """Store a decision. After a rejection everybody must approve anew, should the step ever ask again."""
    request, now = tally.request, decision.decided_at
    approvals.add_decision(tx, decision)
    info = "; ".join(filter(None, [decision.reason, f"fingerprint {request.terms.fingerprint}"]))
    _log(
        tx,
        request,
        APPROVE if decision.decision is DecisionKind.APPROVED else REJECT,
        decision.person,
        info,
        now,
    )
    for approval in tally.approvals if decision.decision is DecisionKind.REJECTED else ():
        _void(tx, request, approval, f"{decision.person} has rejected it", now)


def _why_void(tally: Tally, approval: DecisionRecord, people: People | None) -> str | None:
    terms, name = tally.request.terms, approval.person
    if approval.request.terms.fingerprint != terms.fingerprint:
        return terms.change_from(approval.request.terms)
    if tally.was_started_by(name, people or {}):
        return f"{name} has since restarted the instance"
    if people is None:
        return None
    if listed_name(people, name):
        is_member = bool((person := listed_person(people, name)) and person.is_in(terms.by))
    else:
        is_member = not approval.was_listed
    return None if is_member else f"{name} is no longer in the group {terms.by}"


def _void(
    tx: Connection, request: ApprovalRequest, approval: DecisionRecord, why: str, now: datetime
) -> None:
    approvals.void(tx, approval.id, why, now)
    _log(tx, request, VOID, _VOIDED_BY, f"the approval of {approval.person} is void: {why}", now)


def _log(
    tx: Connection, request: ApprovalRequest, operation: str, user: str, info: str, now: datetime
) -> None:
    run = runs.get(tx, request.run_id)
    assert run is not None
    entry = run.entry(now, operation, step_name=request.step_name, user_name=user, info=info)
    audit_log.write(tx, [entry])
