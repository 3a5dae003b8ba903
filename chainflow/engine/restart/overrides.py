"""Share out an operator's --from, --redo and --assume among a chain and those nested in it."""

from collections.abc import Mapping

from chainflow.definitions.chain import Chain
from chainflow.engine.restart.approvals import approval_at
from chainflow.engine.restart.plan import PreviousRun
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RestartOverrides
from chainflow.protocols.states import StepState, write_result


def divide(overrides: RestartOverrides, chain: Chain) -> tuple[RestartOverrides, dict[str, RestartOverrides]]:
    """Return the chain's own share, spelled as it declares its steps, and each nested chain's. Raises BadInput."""
    paths = {path: chain.split_path(path) for path in overrides.paths}

    def share(outer: str | None) -> RestartOverrides:
        names = {path: inner or step for path, (step, inner) in paths.items() if (inner and step) == outer}
        return RestartOverrides(
            [names[path] for path in overrides.from_steps if path in names],
            [names[path] for path in overrides.redo if path in names],
            {names[path]: result for path, result in overrides.assume.items() if path in names},
        )

    own, nested = share(None), {step: share(step) for step, inner in paths.values() if inner}
    entered = set(map(chain.chain_step_of, nested))
    for step in own.assume:
        own.assumed(step)
        if step in (*own.from_steps, *own.redo, *entered):
            raise BadInput(f"{step} cannot be both assumed and run again. Choose one.")
    return own, nested


def nested_share(inside: Mapping[str, RestartOverrides], chain: Chain, name: str) -> RestartOverrides:
    """Pick the share of one nested run. What is said of a partitioned step holds for each of its parts."""
    names = dict.fromkeys((chain.chain_step_of(name) or name, name))
    return sum((inside[each] for each in names if each in inside), RestartOverrides())


def with_unused(overrides: RestartOverrides, previous: PreviousRun, chain: Chain) -> RestartOverrides:
    """Add the earlier overrides of the steps that the previous run never got to.

    A --redo comes back as --from, since permission to repeat a `once` step is given anew each time.
    """
    overruled = {path.casefold() for path in overrides.paths}
    from_steps: list[str] = []
    assume: dict[str, str] = {}
    for step in (
        s
        for s in previous.steps
        if (s.part_of or s.name) in chain.steps and s.name.casefold() not in overruled
    ):
        if step.result and step.state is StepState.NOT_STARTED and not step.kept_from:
            assume[step.name] = write_result(step.result)
        elif nested := step.nested_overrides:
            if step.part_of or not previous.chain.steps[step.name].partition:
                nested = nested.under(step.name)
            from_steps += [*nested.from_steps, *nested.redo]
            assume |= nested.assume

    def still_applies(path: str) -> bool:
        try:
            outer, inner = chain.split_path(path)
            return (
                bool(not inner or chain.child(outer).split_path(inner)) and path.casefold() not in overruled
            )
        except BadInput:
            return False  # An edit has taken the step out.

    assume = {
        path: result
        for path, result in assume.items()
        if still_applies(path) and not approval_at(chain, path)
    }
    return RestartOverrides(list(filter(still_applies, from_steps)), assume=assume) + overrides
