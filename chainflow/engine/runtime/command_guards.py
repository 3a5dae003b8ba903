"""Make the marks of a run and its steps, by which an operator's command is refused if they have changed.

A run's own progress is no part of them, except in a step that the command names or a pause that it lifts.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from sqlalchemy import Connection

from chainflow.engine.state.operator_commands import OperatorCommand, find_step
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.guards import check_guard, mark
from chainflow.protocols.records import LogEntry, StepRecord
from chainflow.protocols.states import StepState
from chainflow.store.queries import audit_log, runs


class RunMarks:
    """Makes marks from what operators have done to a run and to those nested in it."""

    def __init__(self, tx: Connection, run_id: int, unsaved: Iterable[LogEntry] = ()) -> None:
        self._run_id = run_id
        self._actions = Counter(audit_log.targets_of_operators(tx, run_id))
        self._actions.update(
            (entry.run_id or 0, entry.step_name)
            for entry in unsaved
            if entry.operation in audit_log.INTERVENTIONS and entry.user_name
        )

    def of_run(self) -> str:
        return mark("run", self._run_id, self._actions.total())

    def of_step(self, verb: str, run_id: int, step: StepRecord) -> str:
        """Mark a step. One that is to be stopped may retry meanwhile, and is refused anyway once it is over."""
        whose = "step", run_id, step.name, self._actions[run_id, step.name]
        ended = step.ended_at and step.ended_at.timestamp()
        return mark(*whose) if verb == "stop" else mark(*whose, step.state.value, step.error_code, ended)


def check_live_run(tx: Connection, command: OperatorCommand, run: LiveRun) -> None:
    """Check a command's guard against a run as its owner has it, saved or not. Raises Refused or BadInput."""
    if command.guard is None:
        return
    tree = run.run_tree()
    marks = RunMarks(tx, run.id, chain.from_iterable(member.changes.log for member in tree))
    for path in command.steps:
        owner, name = find_step(run, path)
        check_guard(
            command.guard, [marks.of_step(command.verb, owner.id, owner.steps[name])], f"the step {path}"
        )
    _check_whole_run(
        command, run.id, marks, ((each.id, step) for each in tree for step in each.steps.values())
    )


def check_stored_run(tx: Connection, command: OperatorCommand, run_id: int) -> None:
    """Check the guard of a command that names no step, against a run that nobody has loaded. Raises Refused."""
    if command.guard is not None:
        _check_whole_run(command, run_id, RunMarks(tx, run_id), _stored_steps(tx, run_id))


def _check_whole_run(
    command: OperatorCommand, run_id: int, marks: RunMarks, steps: Iterable[tuple[int, StepRecord]]
) -> None:
    if not command.steps:
        check_guard(command.guard, [marks.of_run()], f"run {run_id}")
    if command.lifts_all_pauses:
        paused = (marks.of_step(command.verb, owner, s) for owner, s in steps if s.state is StepState.PAUSED)
        check_guard(command.guard, paused, f"what is paused in run {run_id}")


def _stored_steps(tx: Connection, run_id: int) -> Iterator[tuple[int, StepRecord]]:
    yield from ((run_id, step) for step in runs.steps_of(tx, run_id))
    for nested in runs.live_children(tx, run_id):
        yield from _stored_steps(tx, nested.id)
