"""Sort the results of an earlier run into kept and redone. Pure: `--plan` prints just what a restart does."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from chainflow.analysis.simulation.replay import Completion
from chainflow.definitions.chain import Chain
from chainflow.engine.restart.causality import CausalityGraph
from chainflow.engine.restart.overrides import RestartOverrides
from chainflow.engine.state.results import result_of
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.decide import apply, decide
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import Start, outside_facts

# Whether some run that begins with these results ends with code 0. None if that is not known.
CanSucceed = Callable[[Sequence[Completion]], bool | None]


class Disposition(StrEnum):
    KEPT = "kept"
    REDONE = "redone"
    FORGOTTEN = "forgotten"
    ASSUMED = "assumed"


class StepPlan(NamedTuple):
    disposition: Disposition
    reason: str
    # A redone step goes on from its saved context.
    resumes: bool = False


@dataclass(frozen=True)
class PreviousRun:
    """The last run of an instance."""

    run_id: int
    chain: Chain
    steps: Sequence[StepRecord]
    start_at: Sequence[str] = ()


@dataclass(frozen=True)
class RestartPlan:
    # By today's names. A step that is missing has not run, and runs if a rule starts it.
    steps: Mapping[str, StepPlan] = field(default_factory=dict)
    records: Mapping[str, StepRecord] = field(default_factory=dict)
    nested: Mapping[str, "RestartPlan"] = field(default_factory=dict)
    # The steps that resume, but whose `partition` gives other parts now.
    replanned: Collection[str] = ()

    def may_execute(self, step: str) -> bool:
        return step not in self.steps or self.steps[step].disposition in (
            Disposition.REDONE,
            Disposition.FORGOTTEN,
        )


def plan_restart(
    chain: Chain,
    previous: PreviousRun | None,
    overrides: RestartOverrides,
    entered: Collection[str],
    can_succeed: CanSucceed,
) -> RestartPlan:
    """`entered` are the `chain` steps inside which something is to be redone."""
    assumed = {
        step: StepPlan(Disposition.ASSUMED, f"--assume {result}") for step, result in overrides.assume.items()
    }
    if previous is None:
        return RestartPlan(assumed)
    past = _PreviousSteps(chain, previous)
    redone = {
        name: StepPlan(Disposition.REDONE, "--from", past.is_unfinished(name))
        for name in past.among(overrides.from_steps)
    }
    redone |= {
        name: StepPlan(Disposition.REDONE, "--redo", past.is_unfinished(name))
        for name in past.among(overrides.redo)
    }
    for name in past.among(entered):
        redone.setdefault(name, StepPlan(Disposition.REDONE, "a step inside it is redone", resumes=True))
    for name in past.among(name for name, step in chain.steps.items() if step.on_restart == "rerun"):
        redone.setdefault(name, StepPlan(Disposition.REDONE, "on_restart: rerun", past.is_unfinished(name)))
    settled = set(past.among(assumed))
    overruled = {name for name in settled if past.status(name) != overrides.assumed(past.today[name])}
    troubled = [name for name in past.steps if past.is_unfinished(name) and name not in (*redone, *settled)]
    handled = _handled(past, troubled, {*redone, *overruled}, can_succeed)
    redone |= {
        name: StepPlan(Disposition.REDONE, past.trouble(name), resumes=True)
        for name in troubled
        if name not in handled
    }
    redone = {name: entry for name, entry in redone.items() if name not in settled}

    entries = {
        name: StepPlan(Disposition.KEPT, handled.get(name) or past.success(name)) for name in past.results
    } | redone
    for name, origin in past.causes.consequences([*redone, *overruled]).items():
        verb = "assumed" if origin in overruled else "redone"
        entries[name] = StepPlan(Disposition.FORGOTTEN, f"it followed from {origin}, which is {verb}")
    entries = {past.today[name]: entry for name, entry in entries.items() if name in past.today}
    for name, entry in assumed.items():
        if (
            name not in entries
            or entries[name].disposition is not Disposition.KEPT
            or past.names[name] in overruled
        ):
            entries[name] = entry
    records = {today: past.steps[name] for name, today in past.today.items()}
    for name in _unreached(chain, entries, records, previous.start_at):
        entries[name] = StepPlan(
            Disposition.FORGOTTEN, "today's rules do not start it from the results that are kept"
        )
    return RestartPlan({name: entries[name] for name in chain.steps if name in entries}, records)


class _PreviousSteps:
    """The steps that the earlier run got to, by the names that they had then."""

    def __init__(self, chain: Chain, previous: PreviousRun) -> None:
        reached = (s for s in previous.steps if s.state is not StepState.NOT_STARTED or s.held or s.epoch)
        self.steps = {step.name: step for step in sorted(reached, key=order_of) if not step.part_of}
        self.today = {name: today for name in self.steps if (today := chain.names.find(name))}
        self.names = {today: name for name, today in self.today.items()}
        self.results = {n: (order_of(s), result) for n, s in self.steps.items() if (result := result_of(s))}
        started_after = {name: step.started_after for name, step in self.steps.items()}
        self.causes = CausalityGraph(previous.chain.rule_set, self.results, started_after)

    def among(self, todays_names: Iterable[str]) -> list[str]:
        return [self.names[name] for name in todays_names if name in self.names]

    def status(self, name: str) -> StepStatus | None:
        return self.results[name][1] if name in self.results else None

    def is_unfinished(self, name: str) -> bool:
        """A step that is gone from the chain cannot be redone, so it unsettles nothing."""
        return name in self.today and not self.has_succeeded(name)

    def has_succeeded(self, name: str) -> bool:
        return (status := self.status(name)) is not None and status.state is StepState.SUCCEEDED

    def success(self, name: str) -> str:
        step = self.steps[name]
        return step.note if step.note and not step.started_at else "it succeeded"

    def trouble(self, name: str) -> str:
        step, status = self.steps[name], self.status(name)
        if step.interrupted or (status is None and step.state is StepState.RUNNING):
            return "a crash cut it off"
        if status is None:
            return "it had not finished"
        return (
            f"it failed with code {status.error_code}"
            if status.state is StepState.FAILED
            else "it was stopped"
        )

    def handler(self, name: str) -> str | None:
        """A step that it started and that has succeeded. For a stop, only one that is there for trouble."""
        status = self.status(name)
        if status is None or self.steps[name].interrupted:
            return None
        started = (
            self.causes.started_by if status.state is StepState.FAILED else self.causes.started_by_trouble_of
        )
        return next(filter(self.has_succeeded, started(name)), None)


def order_of(step: StepRecord) -> int:
    """A result that the rules never saw comes after all that they did."""
    return step.sequence or (step.held and step.held["order"]) or 2**30 + step.position


def _handled(
    past: _PreviousSteps, troubled: list[str], redone: set[str], can_succeed: CanSucceed
) -> dict[str, str]:
    """The failures to keep, each with its reason. If the proof runs out of time, not repeating is the safe side."""
    handled: dict[str, str] = {}
    for name in troubled:
        if handler := past.handler(name):
            gone = redone.union(troubled) - {name, *handled}
            gone.update(past.causes.consequences(sorted(gone)))
            kept = [
                Completion(past.today[n], s)
                for n, (_, s) in past.results.items()
                if n in past.today and n not in gone
            ]
            if name not in gone and can_succeed(kept) is not False:
                handled[name] = f"{past.trouble(name)}, but {handler} made up for that"
    return handled


def _unreached(
    chain: Chain, entries: Mapping[str, StepPlan], records: Mapping[str, StepRecord], start_at: Sequence[str]
) -> list[str]:
    """After an edit, a kept step may lie behind one that is still to run, and so be stale."""
    # What an outside fact was then cannot be asked again.
    by_facts = {
        step
        for rule in chain.rule_set.rules
        if isinstance(rule.action, Start) and any(outside_facts(rule.condition))
        for step in rule.action.steps
    }
    snapshot = Snapshot(
        chain.rule_set, {step: StepStatus(StepState.RUNNING) for step in start_at if step in chain.steps}
    )
    unreached = []
    for name in sorted(
        (n for n, e in entries.items() if e.disposition is Disposition.KEPT),
        key=lambda n: order_of(records[n]),
    ):
        if (decision := decide(snapshot)).end is None:
            apply(decision, snapshot)
        elif snapshot.true_ends:
            break
        by_operator = records[name].started_after is None
        if name in snapshot.active or name in by_facts or by_operator:
            snapshot[name] = result_of(records[name]) or snapshot[name]
        else:
            unreached.append(name)
    return unreached
