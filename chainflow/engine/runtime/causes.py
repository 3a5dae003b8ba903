"""Follow the blame for a failure or a stall into parts and nested runs, down to the innermost step."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self, TypeVar

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.state import blame
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import StepState
from chainflow.store.queries import definitions, runs


class _RunWithSteps(Protocol):
    """This is the part of a report that says which steps are to blame."""

    @property
    def steps(self) -> list[StepRecord]: ...
    @property
    def culprits(self) -> list[StepRecord]: ...
    @property
    def nested(self) -> Mapping[str, Self]: ...


_Run = TypeVar("_Run", bound=_RunWithSteps)


@dataclass(frozen=True)
class RunOutline:
    """Holds that part alone, which takes a list of many runs far fewer queries than their reports would."""

    steps: list[StepRecord]
    culprits: list[StepRecord]
    nested: "dict[str, RunOutline]"

    @classmethod
    def read(
        cls, tx: Connection, run: RunRecord, pinned: Callable[[str], Chain], may_show: Callable[[str], bool]
    ) -> "RunOutline":
        steps = runs.steps_of(tx, run.id)
        latest = {
            str(each.parent_step): each for each in runs.children(tx, run.id) if may_show(each.chain_name)
        }
        nested = {step: cls.read(tx, child, pinned, may_show) for step, child in latest.items()}
        return cls(steps, blame.culprits(run, steps, partial(pinned, run.digest)), nested)


def read_causes(
    tx: Connection,
    run: RunRecord,
    pinned: Callable[[str], Chain] | None = None,
    may_show: Callable[[str], bool] = lambda _chain: True,
) -> list[tuple[str, StepRecord]]:
    """Return `find_causes` for a stored run. `pinned` gives a definition by its digest, for a caller with a cache.

    The blame is not followed into a chain that fails `may_show`.
    """
    outline = RunOutline.read(tx, run, pinned or partial(definitions.pinned, tx), may_show)
    return [(path, step) for path, step, _ in find_causes(outline)]


def walk_steps(report: _Run, path: str = "") -> Iterator[tuple[str, StepRecord, _Run]]:
    """Yield each step's path, record and run, followed by its parts or its nested run's steps."""
    parts: dict[str | None, list[StepRecord]] = {}
    for step in report.steps:
        parts.setdefault(step.part_of, []).append(step)
    for step in parts[None]:
        for each in (step, *parts.get(step.name, ())):
            yield path + each.name, each, report
            if each.name in report.nested:
                yield from walk_steps(report.nested[each.name], f"{path}{each.name}.")


def find_failures(report: _Run, path: str = "") -> list[tuple[str, StepRecord, _Run]]:
    """List the innermost failures, the one to blame first. A step stands for its parts or its nested steps."""
    found: list[tuple[str, StepRecord, _Run]] = []
    rank = {step.name: index for index, step in enumerate(report.culprits) if step.state is StepState.FAILED}
    failed_parts: dict[str, list[StepRecord]] = {}
    for part in sorted(report.steps, key=lambda step: step.ended_at.timestamp() if step.ended_at else 0):
        if part.part_of and part.state is StepState.FAILED and not part.kept_from:
            failed_parts.setdefault(part.part_of, []).append(part)
    for step in sorted(report.steps, key=lambda step: rank.get(step.name, len(rank))):
        if step.name in report.nested:
            if not step.part_of or step.state is not StepState.FAILED:
                inside = find_failures(report.nested[step.name], f"{path}{step.name}.")
                found += inside or ([(path + step.name, step, report)] if step.name in rank else [])
        elif step.name in rank or step.name in failed_parts:
            for each in failed_parts.get(step.name, [step]):
                inner = report.nested.get(each.name)
                inside = find_failures(inner, f"{path}{each.name}.") if inner else []
                found += inside or [(path + each.name, each, report)]
    return found


def find_causes(report: _Run) -> list[tuple[str, StepRecord, _Run]]:
    """List the innermost steps that hold a run up or are to blame for it, the chief one first."""
    own = [each for each in walk_steps(report) if not each[1].kept_from]
    if found := [each for each in own if each[1].state is StepState.PAUSED] + find_failures(report):
        return found
    halted = [each for each in own if each[1].state in (StepState.STALLED, StepState.STOPPED)]
    # A step comes just before those that are inside it.
    following = [path for path, _, _ in halted[1:]] + [""]
    return [
        each
        for each, after in zip(halted, following, strict=False)
        if not after.startswith((f"{each[0]}.", f"{each[0]}["))
    ]
