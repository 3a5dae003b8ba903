"""Show what an action on a run would act on, with the guard that refuses it once that has changed."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from chainflow.api.context import Context
from chainflow.api.runs.failures import walk_steps
from chainflow.api.runs.lookup import find_run_to_act_on
from chainflow.api.runs.needs import need_mark
from chainflow.api.runs.report import RunReport, read_report, with_explanation
from chainflow.api.serialize import Hidden, Inline
from chainflow.engine.launch.guards import last_run_mark
from chainflow.engine.runtime.command_guards import RunMarks
from chainflow.protocols.environment import utc_now
from chainflow.protocols.guards import guard_of
from chainflow.protocols.states import StepState
from chainflow.store.queries import definitions, run_needs, runs

RunVerb = Literal["stop", "resume", "alter", "abandon", "waive"]


class RunPreview(NamedTuple):
    """Holds a run and a guard that were read at the same moment."""

    report: Inline[RunReport]
    guard: str
    may_have_once_steps: Hidden[bool]


def preview_action(
    context: Context, reference: str | int, verb: RunVerb, steps: Sequence[str] = ()
) -> RunPreview:
    """Read the run that the action would change: to abandon, that is the latest of its instance.

    The guard of an `alter` that names no step serves for any of them.
    """
    with context.read() as tx:
        run = find_run_to_act_on(tx, context, reference)
        if verb == "abandon":
            (run,) = runs.latest(tx, instance_id=run.instance_id)
        report = with_explanation(tx, context, read_report(tx, context, run.id, utc_now()))
        if verb == "abandon":
            guard = last_run_mark(tx, run)
        elif verb == "waive":
            guard = guard_of(map(need_mark, run_needs.of_run(tx, run.id)))
        else:
            guard = guard_of(_command_marks(RunMarks(tx, run.id), report, verb, steps))
        has_once = any(step.once for step in definitions.pinned(tx, run.digest).steps.values())
    return RunPreview(report, guard, has_once or bool(report.nested))


def _command_marks(marks: RunMarks, report: RunReport, verb: str, named: Sequence[str]) -> Iterator[str]:
    yield marks.of_run()
    steps, wanted = list(walk_steps(report)), set(named)
    # A name in another spelling is for the run's driver to make out.
    takes_all = not wanted <= {path for path, _, _ in steps} or (verb == "alter" and not wanted)
    for path, step, owner in steps:
        if (
            path in wanted
            or step.state is StepState.PAUSED
            or (takes_all and (verb == "stop" or not step.part_of))
        ):
            yield marks.of_step(verb, owner.run.id, step)
