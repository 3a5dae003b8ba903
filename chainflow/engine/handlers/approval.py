"""Handle `approve` steps. They take no slot: people decide in the store, and the driver polls it."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import Connection

from chainflow import templates
from chainflow.engine.approvals import notices, tally
from chainflow.engine.approvals.files import hash_files
from chainflow.engine.approvals.tally import People, Tally
from chainflow.engine.approvals.text import shown_text
from chainflow.engine.handlers.base import DriverContext, StepHandler
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.outcomes import cannot_execute
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import idempotency_key, masked_values
from chainflow.protocols.approvals import HASHING_NOTE, ApprovalRequest, ApprovalTerms, HashedFile
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.protocols.errors import BadInput, InvalidDefinition
from chainflow.protocols.file_urls import is_url
from chainflow.protocols.states import REJECTED, StepStatus
from chainflow.store.queries import approvals
from chainflow.workspace.folder import Folder
from chainflow.workspace.people import current_settings

_FILES_READ_AT_ONCE = 4
# How long to wait before looking at invalid settings again.
_SETTINGS_RETRY_SECONDS = 2

_Key = tuple[int, str]


@dataclass
class _Inspection:
    """One reading of a step's files and of today's people, which a thread does between ticks."""

    paths: Sequence[str]
    # The request that has enough approvals, or None for a step that has yet to ask.
    request_id: int | None
    files: Sequence[HashedFile] = ()
    # None if the settings are invalid.
    people: People | None = None
    error: str | None = None


class ApprovalHandler(StepHandler):
    """A step's files are hashed before its attempt begins, so that one which is RUNNING always has a request."""

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._waiting: dict[_Key, LiveRun] = {}
        self._inspections: dict[_Key, _Inspection] = {}
        self._seen = approvals.LastIds()
        self._readers = threading.Semaphore(_FILES_READ_AT_ONCE)

    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        inspection = _Inspection(_paths(run, step), None)
        if inspection.paths:
            run.set_note(step, HASHING_NOTE)
            self._inspect(run, step, inspection, tick)
        else:
            self._ask_first(run, step, inspection, tick)

    def resume(self, run: LiveRun, step: str, tick: Tick) -> None:
        if not self._waiting:
            self._seen = approvals.last_ids(tick.tx)
        self._waiting[run.id, step] = run
        self._follow(run, step, tick)

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        if run.steps[step].stopping:
            self._end(run, _tally_of(run, step, tick), Outcome(StepStatus.stopped()), tick)
        else:
            self._follow(run, step, tick)

    def detach(self, run: LiveRun) -> None:
        for step in run.chain.approvals:
            self._drop((run.id, step))

    def poll(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        if self._waiting and approvals.last_ids(tx) != self._seen:
            yield self._catch_up

    def _catch_up(self, tick: Tick) -> None:
        for key in approvals.changed_after(tick.tx, self._seen):
            if (run := self._waiting.get(key)) and tick.lock_for_update(run):
                self._follow(run, key[1], tick)
            tick.current_run = None
        tick.after_commit.append(partial(setattr, self, "_seen", approvals.last_ids(tick.tx)))

    def _follow(self, run: LiveRun, step: str, tick: Tick) -> None:
        """Do what the decisions call for. They were all taken in time, so they come before the timeout."""
        if run.steps[step].stopping:
            return
        counted = _tally_of(run, step, tick)
        run.set_note(step, counted.summary)
        if counted.rejection:
            # Neither its own retries nor those of its parent or its job ask again.
            self._end(
                run, counted, Outcome(StepStatus.failed(REJECTED), counted.summary, may_retry=False), tick
            )
        elif not counted.missing:
            under_way = self._inspections.get((run.id, step))
            if not (under_way and under_way.request_id == counted.request.id):
                self._inspect(run, step, _before_passing(counted.request), tick)
        elif run.is_overdue(step, tick.now):
            self._end(run, counted, timed_out(run.definition(step).timeout), tick)
        else:
            web_url = self._context.tasks.for_profile(run.chain.profile).settings.web_url
            tick.outbox_changed |= notices.queue_request(tick.tx, run, counted, web_url, tick.now)

    def _inspect(
        self, run: LiveRun, step: str, inspection: _Inspection, tick: Tick, delay: float = 0
    ) -> None:
        folder = replace(self._context.tasks.folder, profile=run.chain.profile)
        self._inspections[run.id, step] = inspection

        def read() -> None:
            time.sleep(delay)
            try:
                with self._readers:
                    _read(folder, inspection)
            except Exception as error:
                inspection.error = str(error)
            self._context.post(partial(self._on_inspected, run, step, inspection))

        tick.after_commit.append(threading.Thread(target=read, name="approval", daemon=True).start)

    def _on_inspected(self, run: LiveRun, step: str, inspection: _Inspection, tick: Tick) -> None:
        if self._inspections.get((run.id, step)) is not inspection or not tick.lock_for_update(run):
            return
        del self._inspections[run.id, step]
        if inspection.request_id is None:
            if run.is_ready(step):
                self._ask_first(run, step, inspection, tick)
        elif not run.steps[step].stopping:
            counted = _tally_of(run, step, tick)
            if counted.request.id == inspection.request_id and not counted.rejection:
                self._pass_if_unchanged(run, counted, inspection, tick)
            else:
                self._follow(run, step, tick)

    def _ask_first(self, run: LiveRun, step: str, inspection: _Inspection, tick: Tick) -> None:
        try:
            terms = _terms(run, step, inspection)
        except BadInput as error:
            run.set_note(step, None)
            run.finish_without_attempt(step, cannot_execute(str(error)), tick.now)
            return
        run.begin_attempt(step, tick.now, limit=run.definition(step).timeout)
        request = ApprovalRequest(
            step_key=idempotency_key(run, step),
            root_instance_id=run.root.record.instance_id,
            run_id=run.id,
            chain_name=run.record.chain_name,
            params=run.record.params,
            step_name=step,
            attempt=run.steps[step].attempts,
            terms=terms,
            asked_at=tick.now,
        )
        tally.ask(tick.tx, request)
        self.resume(run, step, tick)

    def _pass_if_unchanged(self, run: LiveRun, counted: Tally, inspection: _Inspection, tick: Tick) -> None:
        request, step = counted.request, counted.request.step_name
        if inspection.people is None and not inspection.error:
            if run.is_overdue(step, tick.now):
                self._end(run, counted, timed_out(run.definition(step).timeout), tick)
            else:
                run.set_note(step, f"{counted.summary}; passes once chainflow.yaml is valid again")
                self._inspect(run, step, _before_passing(request), tick, _SETTINGS_RETRY_SECONDS)
            return
        try:
            terms = _terms(run, step, inspection)
        except BadInput as error:
            self._end(run, counted, cannot_execute(str(error)), tick)
            return
        if terms.fingerprint != request.terms.fingerprint:
            counted = tally.ask(tick.tx, replace(request, terms=terms, asked_at=tick.now))
        else:
            counted = tally.review(tick.tx, request, inspection.people, tick.now)
        if counted.missing:
            self._follow(run, step, tick)
        else:
            self._end(run, counted, Outcome(StepStatus.succeeded()), tick)

    def _end(self, run: LiveRun, counted: Tally, outcome: Outcome, tick: Tick) -> None:
        step, secrets = counted.request.step_name, run.revealer.revealed
        self._drop((run.id, step))
        error = outcome.error and secrets.mask(outcome.error)
        run.end_attempt(step, outcome._replace(error=error, output=_output(counted)), tick.now)
        if not run.steps[step].stopping:
            run.set_note(step, None if error else counted.summary)

    def _drop(self, key: _Key) -> None:
        self._waiting.pop(key, None)
        self._inspections.pop(key, None)


def _read(folder: Folder, inspection: _Inspection) -> None:
    if inspection.request_id is not None:
        try:
            inspection.people = current_settings(folder).people
        except InvalidDefinition:
            return
    inspection.files = hash_files(folder.root, inspection.paths)


def _before_passing(request: ApprovalRequest) -> _Inspection:
    return _Inspection([file.path for file in request.terms.files], request.id)


def _tally_of(run: LiveRun, step: str, tick: Tick) -> Tally:
    return tally.read(tick.tx, approvals.requests_of(tick.tx, run.id, step)[-1])


def _paths(run: LiveRun, step: str) -> list[str]:
    """Raises BadInput."""
    approve, values = run.definition(step).approve, masked_values(run)
    assert approve is not None
    paths = list(dict.fromkeys(templates.render(path, values) for path in approve.files))
    if any(map(is_url, paths)):
        raise BadInput(
            "a file on a server cannot be approved. Fetch it with an earlier step, and name the copy."
        )
    return paths


def _terms(run: LiveRun, step: str, inspection: _Inspection) -> ApprovalTerms:
    """Return what is to be approved now. Raises BadInput."""
    approve = run.definition(step).approve
    assert approve is not None
    if inspection.error:
        raise BadInput(inspection.error)
    return ApprovalTerms(approve.by, approve.count, shown_text(run, step), inspection.files)


def _output(counted: Tally) -> dict[str, Any]:
    terms = counted.request.terms
    return {
        "text": terms.text,
        "files": {file.path: file.sha256 for file in terms.files},
        "fingerprint": terms.fingerprint,
        "approved_by": counted.approvers,
        "decisions": [
            {
                "person": each.person,
                "decision": each.decision,
                "reason": each.reason,
                "at": each.decided_at.isoformat(),
                "run": each.request.run_id,
                "fingerprint": each.request.terms.fingerprint,
                "void": each.void_reason,
            }
            for each in counted.decisions
        ],
    }
