"""What an operator says about a restart."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import StepStatus, read_result


@dataclass(frozen=True)
class RestartOverrides:
    """Plain data, since the share of a nested chain is stored until that chain starts."""

    from_steps: Sequence[str] = ()
    # Like `from_steps`, and also allows a `once` step to be executed again.
    redo: Sequence[str] = ()
    # SUCCEEDED, FAILED or FAILED:CODE, by step.
    assume: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.from_steps or self.redo or self.assume)

    def __add__(self, other: "RestartOverrides") -> "RestartOverrides":
        return RestartOverrides(
            [*self.from_steps, *other.from_steps], [*self.redo, *other.redo], {**self.assume, **other.assume}
        )

    def under(self, step: str) -> "RestartOverrides":
        """A nested chain's share as its parent spells it. Leave to repeat a `once` step is given anew each time."""
        return RestartOverrides(
            [f"{step}.{path}" for path in (*self.from_steps, *self.redo)],
            assume={f"{step}.{path}": result for path, result in self.assume.items()},
        )

    def standing(self, chain: Chain, overruled: Collection[str]) -> "RestartOverrides":
        """Without the paths that are `overruled`, or that an edit has taken out of the chain."""

        def stands(path: str) -> bool:
            try:
                outer, inner = chain.split_path(path)
                return (
                    bool(not inner or chain.children[outer].split_path(inner))
                    and path.casefold() not in overruled
                )
            except BadInput:
                return False

        return RestartOverrides(
            list(filter(stands, self.from_steps)), assume={p: r for p, r in self.assume.items() if stands(p)}
        )

    def assumed(self, step: str) -> StepStatus:
        return read_result(self.assume[step])

    def words(self) -> list[str]:
        return [
            *(f"--from {step}" for step in self.from_steps),
            *(f"--redo {step}" for step in self.redo),
            *(f"--assume {step}={result}" for step, result in self.assume.items()),
        ]

    def divided(self, chain: Chain) -> tuple["RestartOverrides", dict[str, "RestartOverrides"]]:
        """The chain's own share, spelled as it declares its steps, and each nested chain's. Raises BadInput."""
        paths = {path: chain.split_path(path) for path in (*self.from_steps, *self.redo, *self.assume)}

        def share(outer: str | None) -> RestartOverrides:
            names = {
                path: inner or step for path, (step, inner) in paths.items() if (inner and step) == outer
            }
            return RestartOverrides(
                [names[path] for path in self.from_steps if path in names],
                [names[path] for path in self.redo if path in names],
                {names[path]: result for path, result in self.assume.items() if path in names},
            )

        own, nested = share(None), {step: share(step) for step, inner in paths.values() if inner}
        for step in own.assume:
            own.assumed(step)
            if step in (*own.from_steps, *own.redo, *nested):
                raise BadInput(f"{step} cannot be both assumed and run again. Choose one.")
        return own, nested
