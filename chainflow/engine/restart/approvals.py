"""Decide which approvals a restart must check again, and refuse a start that would go round one."""

from collections.abc import Callable, Sequence

from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import Refused
from chainflow.protocols.records import RestartOverrides


def refuse_ways_round(chain: Chain, overrides: RestartOverrides, start_at: Sequence[str]) -> None:
    """Raise Refused if the run would assume an approval, or begin behind one. Raises BadInput for an unknown step."""
    for path in overrides.assume:
        if what := approval_at(chain, path):
            raise Refused(f"{what}, so it cannot be assumed. Only people can pass it.")
    for step in start_at if chain.approvals else ():
        if approval := chain.guards.awaited_by(step):
            raise Refused(f"a run cannot begin at {step}, which must wait for the approval at {approval}.")


def approval_at(chain: Chain, path: str) -> str | None:
    """Say that the step at a path like `outer.inner` is or holds an approval, if it does. Raises BadInput."""
    if not chain.approvals:
        return None
    step, inner = chain.split_path(path)
    return approval_at(chain.child(step), inner) if inner else chain.describe_approval(step)


def needs_recheck(
    chain: Chain, step: str, before: Chain, may_execute: Callable[[str], bool], *, is_for_parent: bool
) -> bool:
    """Tell whether an approval that has passed must be compared with today's text, files and people.

    It is spared only once all the steps that it is known to be for are done, since those may have used its files up.
    """
    named = chain.guards.named_for(step)
    if step in chain.children:
        return any(map(may_execute, named)) if named else guards_nothing_inside(chain.children[step])
    old = before.names.find(step)
    is_edited = old is None or before.steps[old].approve != chain.steps[step].approve
    return is_edited or is_for_parent or not named or any(map(may_execute, named))


def guards_nothing_inside(chain: Chain) -> bool:
    """Tell whether a nested chain only asks, so that its approval is for what follows in its parent."""
    return not chain.guards.held_back().difference(chain.approvals) and any(
        name not in chain.children or guards_nothing_inside(chain.children[name]) for name in chain.approvals
    )
