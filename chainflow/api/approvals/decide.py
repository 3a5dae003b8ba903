"""List, show and decide approvals for the person who asks. A decision is taken in the store, and needs no driver."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import IO, NamedTuple

from sqlalchemy import Connection

from chainflow.api.approvals.report import ApprovalReport, describe, pending_approvals
from chainflow.api.context import Context
from chainflow.api.runs.lookup import find_run
from chainflow.api.serialize import Inline
from chainflow.engine.approvals import tally
from chainflow.engine.approvals.files import hash_file, hash_files
from chainflow.engine.approvals.tally import People
from chainflow.engine.runtime import repository
from chainflow.engine.runtime.ownership import has_scheduler, is_driven
from chainflow.protocols.approvals import ApprovalRequest, DecisionKind, DecisionRecord
from chainflow.protocols.environment import TOKEN_VARIABLE, utc_now
from chainflow.protocols.errors import BadInput, Forbidden, Refused
from chainflow.protocols.people import Person
from chainflow.protocols.wording import Control, Surface, add, by_surface, current_surface, run_action
from chainflow.store.queries import approvals, runs
from chainflow.store.queries.request_keys import Receipt
from chainflow.workspace.people import current_settings

LONGEST_REASON = 1000


class ApprovalView(NamedTuple):
    """Holds an approval as it stands for one person, with why they cannot approve or reject it, if they cannot."""

    approval: Inline[ApprovalReport]
    cannot_approve: str | None
    cannot_reject: str | None
    may_download: bool


class DecisionResult(NamedTuple):
    """Holds an approval after a decision on it."""

    approval: Inline[ApprovalReport]
    message: str
    warnings: list[str]


def list_approvals(context: Context) -> list[ApprovalReport]:
    """List the approvals that wait for a decision which this person can give."""
    if context.person is None:
        return []
    with context.read() as tx:
        return decidable(context, pending_approvals(tx, utc_now(), context.permissions.chains))


def decidable(context: Context, pending: list[ApprovalReport]) -> list[ApprovalReport]:
    """Pick those that this person may decide, and has not approved yet."""
    if not (pending and (person := context.person)):
        return []
    people = current_settings(context.folder).people
    return [
        each
        for each in pending
        if not (each.tally.bar_to(person, people) or any(map(person.is_named, each.approved_by)))
    ]


def approvals_in_run(context: Context, reference: str | int) -> list[ApprovalView]:
    """Show the approvals that wait in a run, and in those nested in it."""
    with context.read() as tx:
        tree = [find_run(tx, context, reference).id]
        for run_id in tree:
            tree += [
                child.id
                for child in runs.live_children(tx, run_id)
                if context.permissions.sees(child.chain_name)
            ]
        waiting = [each for each in approvals.open_requests(tx) if each.run_id in tree]
    return [get_approval(context, each.run_id, each.step_name) for each in waiting]


def get_approval(context: Context, reference: str | int, step: str) -> ApprovalView:
    """Show an approval. For someone who may decide it, its files are hashed first, so that they see today's."""
    return _with_current_view(context, reference, step, lambda tx, view, people, now: view)


def require_person(context: Context) -> Person:
    if context.person is None:
        raise Forbidden(_not_a_person(context))
    return context.person


def check_is_approval(context: Context, reference: str | int, step: str) -> None:
    """Raise BadInput if there is no such run or step, or Refused if the step has not asked."""
    with context.read() as tx:
        _find_request(tx, context, reference, step)


def decide(
    context: Context,
    reference: str | int,
    step: str,
    decision: DecisionKind,
    reason: str | None,
    fingerprint: str | None,
) -> DecisionResult:
    """Approve or reject what has this fingerprint. With none, the step's request must never have changed."""
    reason = (reason or "").strip() or None
    if reason and len(reason) > LONGEST_REASON:
        raise BadInput(f"a reason has at most {LONGEST_REASON:,} characters, and this has {len(reason):,}.")
    person, warnings = require_person(context), []

    def record(tx: Connection, view: ApprovalView, people: People, now: datetime) -> ApprovalView | Exception:
        report, request = view.approval, view.approval.tally.request
        if bar := report.tally.bar_to(person, people):
            return Forbidden(f"{bar}, and so cannot decide on {report.step}.")
        if refusal := view.cannot_approve if decision is DecisionKind.APPROVED else view.cannot_reject:
            return Refused(refusal)
        if refusal := _why_not_as_shown(tx, request, fingerprint):
            return Refused(refusal)
        # A script may not notice that it was turned away, which would leave the payment open to approval.
        if decision is DecisionKind.REJECTED and not reason and current_surface() is not Surface.HTTP_API:
            return BadInput(f"a rejection fails the step, so say why: {add(Control.REASON('TEXT'))}")
        tally.record(
            tx,
            report.tally,
            DecisionRecord(
                request=request,
                person=person.name,
                was_listed=any(map(person.is_named, people)),
                decision=decision,
                reason=reason,
                decided_at=now,
            ),
        )
        after = describe(tx, request, now)
        context.record_work(tx, Receipt(_message(after, decision), after.run))
        warnings.extend([] if after.is_pending else _unattended(tx, context, after.run, now))
        return view._replace(approval=after)

    after = _with_current_view(context, reference, step, record).approval
    return DecisionResult(after, _message(after, decision), warnings)


def open_approved_file(
    context: Context, reference: str | int, step: str, number: int
) -> tuple[str, IO[bytes]]:
    """Return the path of one of an approval's files, counted from 1, and a copy that has the hash which was shown."""
    with context.read() as tx:
        terms = _find_request(tx, context, reference, step).terms
    if not (context.person and context.person.is_in(terms.by)):
        raise Forbidden(f"only the people of the group {terms.by} can download the files of this approval.")
    if not 1 <= number <= len(terms.files):
        raise BadInput(f"this approval has no file {number}.")
    shown, copy = terms.files[number - 1], tempfile.TemporaryFile()  # noqa: SIM115
    try:
        if hash_file(context.folder.root, shown.path, copy) != shown:
            raise Refused(f"{shown.path} has changed since it was shown. Open the approval again.")
    except BaseException:
        copy.close()
        raise
    copy.seek(0)
    return shown.path, copy


def _with_current_view(
    context: Context,
    reference: str | int,
    step: str,
    act: Callable[[Connection, ApprovalView, People, datetime], ApprovalView | Exception],
) -> ApprovalView:
    """Bring an approval up to date, and act on it in the same transaction.

    An error that `act` returns is raised after the commit, so that approvals which were found to be void stay so.
    """
    people = current_settings(context.folder).people
    with context.open_store() as store:
        with store.read() as tx:
            request = _find_request(tx, context, reference, step)
            view = _view(context, describe(tx, request, utc_now()), people)
            result = act(tx, view, people, utc_now()) if view.cannot_reject else None
        if result is None:
            terms, unreadable = request.terms, None
            try:
                terms = terms._replace(files=hash_files(context.folder.root, [f.path for f in terms.files]))
            except BadInput as error:
                unreadable = str(error)
            with store.write() as tx:
                now, latest = utc_now(), _find_request(tx, context, request.run_id, request.step_name)
                if not describe(tx, latest, now).closed:
                    # If another has asked anew meanwhile, its hashes may be later than ours.
                    if latest.id == request.id and terms.fingerprint != request.terms.fingerprint:
                        latest = tally.ask(tx, replace(request, terms=terms, asked_at=now)).request
                    tally.review(tx, latest, people, now)
                view = _view(context, describe(tx, latest, now), people, unreadable)
                result = act(tx, view, people, now)
    if isinstance(result, Exception):
        raise result
    return result


def _view(
    context: Context, report: ApprovalReport, people: People, unreadable: str | None = None
) -> ApprovalView:
    person = context.person
    if report.closed:
        cannot_decide: str | None = f"this approval takes no more decisions: {report.closed}."
    elif person is None:
        cannot_decide = _not_a_person(context)
    else:
        cannot_decide = (bar := report.tally.bar_to(person, people)) and f"{bar}, and so cannot decide."
    if cannot_decide or person is None:
        cannot_approve = cannot_decide
    elif any(map(person.is_named, report.approved_by)):
        cannot_approve = f"{person.name} has approved this already, and counts once."
    else:
        cannot_approve = unreadable if report.missing else f"it has been {report.summary}, which is enough."
    return ApprovalView(report, cannot_approve, cannot_decide, bool(person and person.is_in(report.by)))


def _find_request(tx: Connection, context: Context, reference: str | int, step: str) -> ApprovalRequest:
    """Find a step's latest request. `outer.inner` names a step of a nested chain."""
    run = find_run(tx, context, reference)
    if found := approvals.requests_of(tx, run.id, step):
        return found[-1]
    chain = repository.chain_of(tx, run)
    name, inner = chain.split_path(step)
    children = (child for child in runs.children(tx, run.id) if context.permissions.sees(child.chain_name))
    if inner and (nested := [child for child in children if child.parent_step == name]):
        return _find_request(tx, context, nested[-1].id, inner)
    if not (inner or chain.steps[name].approve):
        raise BadInput(f"{name} is a {chain.steps[name].kind} step, and not an approval.")
    if found := approvals.requests_of(tx, run.id, name):
        return found[-1]
    raise Refused(f"{step} has not asked for approval in run {run.id}. See: {run_action('show', run.id)}")


def _why_not_as_shown(tx: Connection, request: ApprovalRequest, fingerprint: str | None) -> str | None:
    terms = request.terms
    earlier = [each.terms for each in approvals.requests_of(tx, request.run_id, request.step_name)]
    others = [each for each in earlier if each.fingerprint != terms.fingerprint]
    if fingerprint == terms.fingerprint or (fingerprint is None and not others):
        return None
    again = by_surface(
        command_line=f"Look again, and give its --fingerprint: chainflow approve {request.run_id}",
        page="Below is what is asked now.",
        http_api="Read the approval again, and send its 'fingerprint'.",
    )
    what = terms.change_from(others[-1]) if others else "this is not the fingerprint of what is asked"
    return f"{what}, so nothing was decided. {again}"


def _not_a_person(context: Context) -> str:
    return by_surface(
        command_line=f"only a named person can decide, and 'people' in chainflow.yaml gives the account"
        f" {context.user} no role. If you have a personal token, put it in {TOKEN_VARIABLE}.",
        page="only a named person can decide, and never a shared token. Sign in as yourself.",
        http_api="only a named person can decide, and never a shared token. Send a personal token.",
    )


def _message(after: ApprovalReport, decision: DecisionKind) -> str:
    done = f"{decision.capitalize()} {after.step} of run {after.run}."
    if after.is_pending:
        return f"{done} It waits for {after.missing} more of {after.by}."
    return f"{done} That is enough." if decision is DecisionKind.APPROVED else done


def _unattended(tx: Connection, context: Context, run_id: int, now: datetime) -> list[str]:
    root = repository.root_of(tx, find_run(tx, context, run_id))
    if is_driven(tx, root, now) or has_scheduler(tx, now):
        return []
    if not context.permissions.sees(root.chain_name):
        return ["the decision counts, but the run has no process. Ask an operator to resume it."]
    return [
        f"the decision counts, but run {root.id} has no process. To go on: {run_action('resume', root.id)}"
    ]
