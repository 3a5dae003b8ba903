"""Compare what was approved with what is there now, just before a step that the approval is for begins.

In between, the step may have been paused, delayed or failed, and another run may have written the same file.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.engine.approvals.files import hash_file
from chainflow.engine.approvals.text import shown_text
from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.restart.approvals import guards_nothing_inside
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.outcomes import cannot_execute
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.errors import Refused
from chainflow.protocols.states import StepState
from chainflow.store.queries import approvals, runs

Begin = Callable[[LiveRun, str, Tick], None]


class _ApprovedFile(NamedTuple):
    approval: str
    path: str
    sha256: str


class Rechecks:
    """Keeps a step waiting while a thread hashes its files, and then begins or fails it."""

    def __init__(self, context: DriverContext, begin: Begin) -> None:
        self._context, self._begin = context, begin
        self._under_way: dict[tuple[int, str], Sequence[_ApprovedFile]] = {}

    def take_over(self, run: LiveRun, step: str, tick: Tick) -> bool:
        """Return whether the step has files to wait for. Raises Refused or BadInput if its text is another now."""
        if not (files := list(_approved_for(tick.tx, run, step))):
            return False
        self._under_way[run.id, step] = files
        root = self._context.tasks.folder.root

        def read() -> None:
            try:
                refusal = _first_change(root, files)
            except Exception as error:
                refusal = str(error)
            self._context.post(partial(self._on_read, run, step, files, refusal))

        tick.after_commit.append(threading.Thread(target=read, name="approved files", daemon=True).start)
        return True

    def detach(self, run: LiveRun) -> None:
        self._under_way = {key: files for key, files in self._under_way.items() if key[0] != run.id}

    def _on_read(
        self, run: LiveRun, step: str, files: Sequence[_ApprovedFile], refusal: str | None, tick: Tick
    ) -> None:
        if self._under_way.get((run.id, step)) is not files or not tick.lock_for_update(run):
            return
        del self._under_way[run.id, step]
        if not run.is_ready(step):
            return
        if refusal:
            run.finish_without_attempt(step, cannot_execute(refusal), tick.now)
        else:
            self._begin(run, step, tick)


def _approved_for(tx: Connection, run: LiveRun, step: str) -> Iterator[_ApprovedFile]:
    """Yield the files that were approved for a step, or for a `chain` step that it is nested in."""
    chain = run.chain
    if run.parent and not run.steps[step].part_of:
        outer = run.parent.steps[str(run.record.parent_step)]
        yield from _approved_for(tx, run.parent, outer.part_of or outer.name)
    for name in chain.approvals:
        record = run.steps[name]
        if record.state is not StepState.SUCCEEDED or step not in chain.guards.released_by(name):
            continue
        if name not in chain.children:
            if record.output["text"] != shown_text(run, name):
                raise Refused(_changed("the text", name))
            yield from (_ApprovedFile(name, *file) for file in record.output["files"].items())
        elif chain.guards.named_for(name) or guards_nothing_inside(chain.children[name]):
            nested = _last_nested_runs(tx, record.kept_from or run.id)
            for run_id in (run_id for owner, run_id in nested.items() if chain.chain_step_of(owner) == name):
                yield from _approved_inside(tx, run_id, name)


def _approved_inside(tx: Connection, run_id: int, approval: str) -> Iterator[_ApprovedFile]:
    for request in {each.step_name: each for each in approvals.requests_of(tx, run_id)}.values():
        yield from (_ApprovedFile(approval, file.path, file.sha256) for file in request.terms.files)
    for nested in _last_nested_runs(tx, run_id).values():
        yield from _approved_inside(tx, nested, approval)


def _last_nested_runs(tx: Connection, run_id: int) -> dict[str, int]:
    return {str(child.parent_step): child.id for child in runs.children(tx, run_id)}


def _first_change(root: Path, files: Sequence[_ApprovedFile]) -> str | None:
    for file in files:
        # One that is gone cannot be sent, and an earlier attempt or step may have moved it on purpose.
        if (root / file.path).exists() and hash_file(root, file.path).sha256 != file.sha256:
            return _changed(file.path, file.approval)
    return None


def _changed(what: str, approval: str) -> str:
    return (
        f"it must not begin, since {what} has changed since the approval at {approval}. A restart asks anew."
    )
