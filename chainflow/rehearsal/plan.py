"""Decide what each step does in a rehearsal, and what must be copied for it. This reads no file or database."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from chainflow.connections import secrets
from chainflow.definitions.chain import Chain
from chainflow.definitions.rehearsal import Rehearsal, cloned_connection
from chainflow.definitions.steps import Step
from chainflow.protocols.secrets import REFERENCE
from chainflow.rehearsal.access import access_of, external_access_in

_ADVICE = (
    "Add `rehearse: safe` if it acts only on the copy, `rehearse: skip`, or `rehearse: {run: STAND_IN}`."
)


class StepMode(StrEnum):
    """A rehearsal runs a step itself, skips it, runs its stand-in, or passes an approval."""

    ITSELF = "itself"
    SKIPPED = "skipped"
    STAND_IN = "stand-in"
    PASSED = "passed without approval"


def mode_of(step: Step) -> StepMode:
    if step.approve:
        return StepMode.PASSED
    stand_in = _stand_in(step)
    if step.skip or step.rehearse == "skip" or (stand_in or step).traits.rehearsal_value() is None:
        return StepMode.SKIPPED
    return StepMode.STAND_IN if stand_in else StepMode.ITSELF


def chain_tree(chain: Chain) -> list[Chain]:
    """Return the chain, and those nested in it at any depth."""
    return list(
        dict.fromkeys([chain, *(c for child in set(chain.children.values()) for c in chain_tree(child))])
    )


@dataclass
class RehearsalPlan:
    """The plan holds the chain as it is rehearsed, and all that it and its nested chains ask for."""

    real: Chain
    # The real workspace, from which `${file:...}` is read.
    root: Path
    chain: Chain = field(init=False)
    chains: list[Chain] = field(default_factory=list)
    # The steps that will be executed if a rule starts them, each with where it is defined.
    steps: list[tuple[str, Step]] = field(default_factory=list)
    # Outermost first.
    sections: list[Rehearsal] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.chain = self._rehearsed_chain(self.real, {})

    @property
    def connections(self) -> set[str]:
        """Return every connection that a step, a chain or a `rehearsal` section names."""
        named = {name for _, step in self.steps for name in access_of(step).connections}
        named |= {chain.spec.connection for chain in self.chains if chain.spec.connection}
        named |= {
            name for _, step in self.steps for name in map(cloned_connection, step.env.values()) if name
        }
        return named.union(*([*(s.connections or ()), *s.stand_ins, *s.compare] for s in self.sections))

    @property
    def may_open_any_connection(self) -> bool:
        is_told = any(section.connections is not None for section in self.sections)
        return not is_told and any(access_of(step).functions for _, step in self.steps)

    @property
    def stand_ins(self) -> dict[str, str]:
        return {name: url for section in self.sections[::-1] for name, url in section.stand_ins.items()}

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(path for section in self.sections for path in section.files))

    @property
    def tables(self) -> list[tuple[str, str]]:
        """Return the tables to compare, each as its connection and its name."""
        declared = (entry for section in self.sections for entry in section.compare.items())
        return list(dict.fromkeys((connection, name) for connection, names in declared for name in names))

    @property
    def ignored_columns(self) -> frozenset[str]:
        return frozenset(name.casefold() for section in self.sections for name in section.ignore_columns)

    def _rehearsed_chain(self, chain: Chain, outer_env: Mapping[str, str]) -> Chain:
        section = chain.spec.rehearsal or Rehearsal()
        self.sections.append(section)
        env, steps, children = {**section.env, **outer_env}, {}, {}
        for name, step in chain.steps.items():
            rehearsed = steps[name] = _rehearsed_step(step, env, self.root)
            if rehearsed.skip:
                continue
            where = f"{chain.document.key_position(['steps', name])}: {name}"
            self.steps.append((where, rehearsed))
            if mode_of(step) is StepMode.ITSELF:
                self.refusals += [f"{where} {reason}" for reason in _refusals(step, env)]
            if rehearsed.handler == "nested":
                children[name] = self._rehearsed_chain(chain.children[name], env)
        # A chain is often rehearsed before it is switched on.
        spec = chain.spec.model_copy(update={"steps": steps, "enabled": True})
        self.chains.append(replace(chain, spec=spec, steps=steps, children=children))
        return self.chains[-1]


def _stand_in(step: Step) -> Step | None:
    return step.rehearse if isinstance(step.rehearse, Step) else None


def _rehearsed_step(step: Step, env: Mapping[str, str], root: Path) -> Step:
    if mode_of(step) in (StepMode.SKIPPED, StepMode.PASSED):
        # Nothing of the real work is left, should anything ever undo the skip.
        return Step.model_construct(run=("true",), skip=True)
    rehearsed = _stand_in(step) or step
    variables = {**env, **rehearsed.env} if _stand_in(step) else {**rehearsed.env, **env}
    changes = {
        "env": {name: _with_absolute_secret_paths(text, root) for name, text in variables.items()},
        rehearsed.kind: rehearsed.traits.rehearsal_value(),
        "once": step.once or rehearsed.once,
        # No operator can reach a rehearsal to resume it.
        "pause": False,
        "pause_before": False,
    }
    return rehearsed.model_copy(update=changes)


def _with_absolute_secret_paths(text: str, root: Path) -> str:
    return REFERENCE.sub(
        lambda found: f"${{file:{root / Path(found[1]).expanduser()}}}" if found[1] else found[0], text
    )


def _refusals(step: Step, env: Mapping[str, str]) -> Iterator[str]:
    """Yield each reason why it is not safe to rehearse the step as it is."""
    access = access_of(step)
    if step.rehearse is None and access.runs_code:
        code = access.unknown_code or ", ".join(access.functions)
        yield f"runs {code}, which could do anything. {_ADVICE}"
    elif step.rehearse is None and (words := external_access_in(access.sql)):
        yield f"uses {words}, which can reach beyond its database. {_ADVICE}"
    for variable, text in step.env.items():
        real = [found[0] for found in REFERENCE.finditer(text) if secrets.is_secret(found)]
        if real and variable not in env:
            yield (
                f"is given the real secret {real[0]}."
                f" Say what a rehearsal gets: `rehearsal: {{env: {{{variable}: ...}}}}`."
            )
