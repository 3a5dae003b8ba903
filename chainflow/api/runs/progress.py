"""Tell a caller what happens in a run while this process drives it."""

from collections.abc import Callable, Iterator

from chainflow.engine.runtime.driver import RunListener
from chainflow.engine.state.events import FactUnreadable, RunStarted, WaitPollFailed
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.protocols.records import StepRecord


class RunUpdate:
    """Says what one commit changed in a run, which may be a nested one."""

    def __init__(self, run: LiveRun, changes: Changes) -> None:
        self._root = run.root
        self.run = run.record
        self.outermost_run = run.root.record
        # What stands before the names of its steps, like "outer.inner.".
        self.path = _path(run)
        self.has_started = RunStarted() in changes.events
        self.fact_errors = [
            event.reason for event in changes.events if isinstance(event, FactUnreadable | WaitPollFailed)
        ]
        self.changed_steps = changes.steps.values()

    def all_steps(self) -> list[tuple[str, StepRecord]]:
        """List the outermost run's steps as they are now, with their paths, parts and nested steps."""
        return list(_walk(self._root))


ProgressListener = Callable[[RunUpdate], None]


def as_run_listener(listener: ProgressListener | None) -> RunListener | None:
    return (lambda run, changes: listener(RunUpdate(run, changes))) if listener else None


def _path(run: LiveRun) -> str:
    return f"{_path(run.parent)}{run.record.parent_step}." if run.parent else ""


def _walk(run: LiveRun) -> Iterator[tuple[str, StepRecord]]:
    for name in run.chain.steps:
        for each in (run.steps[name], *(run.parts[name].records if name in run.parts else ())):
            yield _path(run), each
            if child := run.children.get(each.name):
                yield from _walk(child)
