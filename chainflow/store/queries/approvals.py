"""Store the requests for approval and the decisions on them."""

from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping, Select, func, insert, select, update

from chainflow.protocols.approvals import (
    ApprovalRequest,
    ApprovalTerms,
    DecisionKind,
    DecisionRecord,
    HashedFile,
)
from chainflow.store.backends.base import insert_and_get_id
from chainflow.store.schema.approvals import approval_decisions as decisions
from chainflow.store.schema.approvals import approval_requests as requests
from chainflow.store.schema.approvals import starters as starter_rows
from chainflow.store.schema.history import attempts, runs

_COPIED = (
    *("step_key", "root_instance_id", "run_id", "chain_name", "params"),
    *("step_name", "attempt", "asked_at"),
)
_DECIDED = ("person", "was_listed", "reason", "decided_at", "void_reason")
_LAST_IDS = select(*(select(func.max(table.c.id)).scalar_subquery() for table in (requests, decisions)))


class LastIds(NamedTuple):
    """The store has one writer at a time, so no request or decision with a lower id can follow these."""

    request: int = 0
    decision: int = 0


def add_request(tx: Connection, request: ApprovalRequest) -> ApprovalRequest:
    terms = request.terms
    row = {name: getattr(request, name) for name in _COPIED} | {
        "group_name": terms.by,
        "needed": terms.needed,
        "text": terms.text,
        "files": [file._asdict() for file in terms.files],
        "fingerprint": terms.fingerprint,
    }
    return replace(request, id=insert_and_get_id(tx, insert(requests), row))


def add_decision(tx: Connection, decision: DecisionRecord) -> None:
    row = {name: getattr(decision, name) for name in _DECIDED}
    tx.execute(
        insert(decisions), row | {"request_id": decision.request.id, "decision": decision.decision.value}
    )


def void(tx: Connection, decision_id: int, reason: str, now: datetime) -> None:
    tx.execute(update(decisions).filter_by(id=decision_id).values(voided_at=now, void_reason=reason))


def requests_of(tx: Connection, run_id: int, step: str | None = None) -> list[ApprovalRequest]:
    """Return the requests of a run, or of one of its steps, the oldest first."""
    query = select(requests).filter_by(run_id=run_id)
    return _requests(tx, query if step is None else query.filter_by(step_name=step))


def open_requests(tx: Connection) -> list[ApprovalRequest]:
    """Return the latest request of each attempt that has not ended, the oldest first."""
    is_open = (
        (attempts.c.run_id == requests.c.run_id)
        & (attempts.c.step_name == requests.c.step_name)
        & (attempts.c.number == requests.c.attempt)
        & attempts.c.ended_at.is_(None)
    )
    live = select(runs.c.id).where(runs.c.ended_at.is_(None))
    found = _requests(tx, select(requests).join(attempts, is_open).where(requests.c.run_id.in_(live)))
    return list({(request.run_id, request.step_name): request for request in found}.values())


def decisions_on(tx: Connection, step_key: str) -> list[DecisionRecord]:
    """Return every decision on a step, in all the runs that share its key, the oldest first."""
    query = select(
        requests, decisions.c.id.label("decision_id"), decisions.c.decision, *decisions.c[_DECIDED]
    )
    query = query.join_from(requests, decisions).where(requests.c.step_key == step_key)
    return [
        DecisionRecord(
            id=row["decision_id"],
            request=_request(row),
            decision=DecisionKind(row["decision"]),
            **{name: row[name] for name in _DECIDED},
        )
        for row in tx.execute(query.order_by(decisions.c.id)).mappings()
    ]


def starters(tx: Connection, instance_id: int) -> set[str]:
    """Return the names of all who have started or restarted an instance."""
    # An edit may have given the chain its approval after some of its runs.
    of_runs = select(runs.c.user_name).filter_by(instance_id=instance_id)
    return set(tx.scalars(of_runs.union(select(starter_rows.c.user_name).filter_by(instance_id=instance_id))))


def add_starter(tx: Connection, instance_id: int, user: str) -> None:
    row = {"instance_id": instance_id, "user_name": user}
    if tx.execute(select(starter_rows).filter_by(**row)).first() is None:
        tx.execute(insert(starter_rows), row)


def last_ids(tx: Connection) -> LastIds:
    return LastIds(*(last or 0 for last in tx.execute(_LAST_IDS).one()))


def changed_after(tx: Connection, seen: LastIds) -> set[tuple[int, str]]:
    """Return the run and the name of each step that has had a request or a decision since."""
    steps = select(requests.c.run_id, requests.c.step_name)
    asked = steps.where(requests.c.id > seen.request)
    decided = steps.join_from(requests, decisions).where(decisions.c.id > seen.decision)
    return {(run_id, step) for run_id, step in tx.execute(asked.union(decided))}


def _requests(tx: Connection, query: Select[*tuple[Any, ...]]) -> list[ApprovalRequest]:
    return [_request(row) for row in tx.execute(query.order_by(requests.c.id)).mappings()]


def _request(row: RowMapping) -> ApprovalRequest:
    files = [HashedFile(**file) for file in row["files"]]
    terms = ApprovalTerms(row["group_name"], row["needed"], row["text"], files)
    return ApprovalRequest(id=row["id"], terms=terms, **{name: row[name] for name in _COPIED})
