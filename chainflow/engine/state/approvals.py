"""Tell how the approvals of a live run stand, and what an operator must not do behind their back."""

from collections.abc import Collection

from chainflow.engine.state.run import LiveRun
from chainflow.protocols.states import ACTIVE, StepState
from chainflow.protocols.wording import run_action

_UNDER_WAY = ACTIVE | {StepState.STALLED}


def has_approval_ahead(run: LiveRun) -> bool:
    """Tell whether an approval of this run, or of one nested in it, has yet to pass."""
    return any(
        has_approval_ahead(run.children[name]) if name in run.children else not _has_passed(run, name)
        for name in run.chain.approvals
    )


def waits_for_people(run: LiveRun) -> bool:
    return any(each.definition(name).approve for each in run.run_tree() for name in each.attempts)


def why_not_again(run: LiveRun, step: str, reset_too: Collection[str]) -> str | None:
    """Refuse to run a step again that leads to an approval, unless that will look at what the step makes."""
    for approval in run.chain.approvals:
        guards = run.chain.guards
        if step not in guards.leading_to(approval):
            continue
        for name in run.chain.steps:
            if run.steps[name].state in _UNDER_WAY and (name == approval or name in guards.behind(approval)):
                return (
                    f"{step} leads to the approval at {approval}, so it cannot run again while {name} is"
                    f" {run.steps[name].state}. Stop that first: {run_action('stop', run.id, step=name)}"
                )
        if _has_passed(run, approval) and approval not in reset_too:
            return (
                f"{step} leads to the approval at {approval}, which has passed. To run it again, set both to"
                " NOT_STARTED at once, so that what it makes is approved."
            )
    return None


def _has_passed(run: LiveRun, approval: str) -> bool:
    return (result := run.steps[approval].result) is not None and result.state is StepState.SUCCEEDED
