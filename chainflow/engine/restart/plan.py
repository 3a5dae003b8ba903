"""Sort the results of the previous run into kept and redone. `--plan` prints the very plan that a restart follows."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from chainflow.analysis.simulation.replay import Completion
from chainflow.definitions.chain import Chain
from chainflow.engine.restart.approvals import needs_recheck
from chainflow.engine.restart.causality import CausalityGraph
from chainflow.protocols.records import RestartOverrides, StepRecord
from chainflow.protocols.states import StepState, StepStatus
from chainflow.protocols.wording import (
    Surface,
    current_surface,
)
from chainflow.rules.decide import apply, decide
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import Start, Stop, outside_facts

# Whether some run that begins with these results ends with code 0. None if that is not known.
CanSucceed = Callable[[Sequence[Completion]], bool | None]


class Disposition(StrEnum):
    """What a restart does with a step's earlier result."""

    KEPT = "kept"
    REDONE = "redone"
    # It followed from a step that is redone, so it runs again if a rule starts it.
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
    has_succeeded: bool = False
    is_nested: bool = False


@dataclass(frozen=True)
class RestartPlan:
    """What becomes of each step of a chain, and of those nested in it."""

    # By today's names. A step that is missing has not run, and runs if a rule starts it.
    steps: Mapping[str, StepPlan] = field(default_factory=dict)
    records: Mapping[str, StepRecord] = field(default_factory=dict)
    # By `chain` step, and by each part of one that has had a nested run. The step stands for its other parts.
    nested: Mapping[str, "RestartPlan"] = field(default_factory=dict)
    # The steps that resume, but whose `partition` gives other parts now.
    replanned: Collection[str] = ()
    # The steps in which each approval that has passed is checked again.
    rechecked: Collection[str] = ()

    def may_execute(self, step: str) -> bool:
        return step not in self.steps or self.steps[step].disposition in (
            Disposition.REDONE,
            Disposition.FORGOTTEN,
        )

    def keeps_success(self, step: str) -> bool:
        is_kept = step in self.steps and self.steps[step].disposition is Disposition.KEPT
        return bool(is_kept and (result := self.records[step].result) and result.state is StepState.SUCCEEDED)


def plan_restart(
    chain: Chain,
    previous: PreviousRun | None,
    overrides: RestartOverrides,
    entered: Collection[str],
    can_succeed: CanSucceed,
) -> RestartPlan:
    """Decide what becomes of each step. `entered` are the `chain` steps inside which something is to be redone."""
    has_flags = current_surface() is Surface.COMMAND_LINE
    assumed = {
        step: StepPlan(Disposition.ASSUMED, f"--assume {result}" if has_flags else f"you assume {result}")
        for step, result in overrides.assume.items()
    }
    if previous is None:
        return RestartPlan(assumed)
    before = _PreviousSteps(chain, previous)
    records = {today: before.steps[name] for name, today in before.today.items()}
    if chain.approvals and previous.is_nested and previous.has_succeeded and not (overrides.paths or entered):
        # Its parent has entered it only for its approvals.
        kept = {n: StepPlan(Disposition.KEPT, "it is done") for n, record in records.items() if record.result}
        return _with_rechecks(chain, previous, RestartPlan(kept, records))
    redone = {
        name: StepPlan(
            Disposition.REDONE, "--from" if has_flags else "you redo from here", before.is_unfinished(name)
        )
        for name in before.among(overrides.from_steps)
    }
    redone |= {
        name: StepPlan(
            Disposition.REDONE, "--redo" if has_flags else "you redo it", before.is_unfinished(name)
        )
        for name in before.among(overrides.redo)
    }
    for name in before.among(entered):
        redone.setdefault(name, StepPlan(Disposition.REDONE, "a step inside it is redone", resumes=True))
    for name in before.among(name for name, step in chain.steps.items() if step.on_restart == "rerun"):
        redone.setdefault(name, StepPlan(Disposition.REDONE, "on_restart: rerun", before.is_unfinished(name)))
    settled = set(before.among(assumed))
    overruled = {name for name in settled if before.status(name) != overrides.assumed(before.today[name])}
    unfinished = [
        name for name in before.steps if before.is_unfinished(name) and name not in (*redone, *settled)
    ]
    handled = _handled_failures(before, unfinished, {*redone, *overruled}, can_succeed)
    if previous.has_succeeded:
        tolerated = filter(before.is_tolerated, unfinished)
        handled = {
            name: f"{before.why_unfinished(name)}, but the run succeeded" for name in tolerated
        } | handled
    redone |= {
        name: StepPlan(Disposition.REDONE, before.why_unfinished(name), resumes=True)
        for name in unfinished
        if name not in handled
    }
    redone = {name: step_plan for name, step_plan in redone.items() if name not in settled}

    planned = {
        name: StepPlan(Disposition.KEPT, handled.get(name) or before.why_kept(name))
        for name in before.results
    } | redone
    for name, origin in before.forgotten_after([*redone, *overruled]).items():
        verb = "assumed" if origin in overruled else "redone"
        planned[name] = StepPlan(Disposition.FORGOTTEN, f"it followed from {origin}, which is {verb}")
    planned = {before.today[name]: step_plan for name, step_plan in planned.items() if name in before.today}
    for name, step_plan in assumed.items():
        if (
            name not in planned
            or planned[name].disposition is not Disposition.KEPT
            or before.names[name] in overruled
        ):
            planned[name] = step_plan
    for name in _unreached(chain, planned, records, previous.start_at):
        planned[name] = StepPlan(
            Disposition.FORGOTTEN, "today's rules do not start it from the results that are kept"
        )
    plan = RestartPlan({name: planned[name] for name in chain.steps if name in planned}, records)
    return _with_rechecks(chain, previous, plan)


def _with_rechecks(chain: Chain, previous: PreviousRun, plan: RestartPlan) -> RestartPlan:
    """Have the approvals that must be checked again start again. What has followed from them is kept all the same."""
    is_for_parent = previous.is_nested and previous.has_succeeded
    rechecked = [
        name
        for name in chain.approvals
        if name in plan.steps
        and needs_recheck(chain, name, previous.chain, plan.may_execute, is_for_parent=is_for_parent)
    ]
    reason = "its approvals stand if the text, the files and the people are still the same"
    redone = {
        name: StepPlan(Disposition.REDONE, reason, resumes=name in chain.children)
        for name in filter(plan.keeps_success, rechecked)
    }
    return replace(plan, steps={**plan.steps, **redone}, rechecked=rechecked)


class _PreviousSteps:
    """The steps that the earlier run got to, by the names that they had then."""

    def __init__(self, chain: Chain, previous: PreviousRun) -> None:
        reached = (
            s for s in previous.steps if s.state is not StepState.NOT_STARTED or s.pending_result or s.epoch
        )
        self.steps = {step.name: step for step in sorted(reached, key=completion_order) if not step.part_of}
        self.today = {name: today for name in self.steps if (today := chain.names.find(name))}
        self.names = {today: name for name, today in self.today.items()}
        self.results = {
            n: (completion_order(s), result) for n, s in self.steps.items() if (result := s.result)
        }
        started_after = {name: step.started_after for name, step in self.steps.items()}
        self._rules = previous.chain.rule_set.rules
        self._approvals = previous.chain.approvals
        # They were done before that run, which kept their results behind an approval that did not pass again.
        self._held_back = {
            name
            for name, step in self.steps.items()
            if step.kept_from
            and step.pending_result
            and not (step.pending_result.order or step.started_after)
        }
        self.causality = CausalityGraph(previous.chain.rule_set, self.results, started_after)

    def among(self, todays_names: Iterable[str]) -> list[str]:
        return [self.names[name] for name in todays_names if name in self.names]

    def forgotten_after(self, redone: Sequence[str]) -> dict[str, str]:
        """Return what followed from these steps. Nothing that was done is done again only because an approval is."""
        found = self.causality.consequences(redone)
        if not self._held_back:
            return found
        others = [name for name in redone if name not in self._approvals or self.has_succeeded(name)]
        by_others = self.causality.consequences(others)
        return {name: origin for name, origin in found.items() if name not in self._held_back} | by_others

    def status(self, name: str) -> StepStatus | None:
        return self.results[name][1] if name in self.results else None

    def is_unfinished(self, name: str) -> bool:
        """Tell whether the step is still to be done. One that is gone from the chain is not."""
        return name in self.today and not self.has_succeeded(name)

    def has_succeeded(self, name: str) -> bool:
        return (status := self.status(name)) is not None and status.state is StepState.SUCCEEDED

    def is_tolerated(self, name: str) -> bool:
        """Tell whether a run that succeeded went on from this step's result. One that the rules cut short has none."""
        if (status := self.status(name)) and status.state is StepState.FAILED:
            return True
        actions = (rule.action for rule in self._rules)
        is_stopped_by_rule = any(isinstance(action, Stop) and name in action.steps for action in actions)
        return bool(status and self.causality.started_by(name)) and not is_stopped_by_rule

    def why_kept(self, name: str) -> str:
        step = self.steps[name]
        return step.note if step.note and not step.started_at else "it succeeded"

    def why_unfinished(self, name: str) -> str:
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
        """Find a successful step that this one started. After a stop, it counts only if success would not have."""
        status = self.status(name)
        if status is None or self.steps[name].interrupted:
            return None
        started = (
            self.causality.started_by
            if status.state is StepState.FAILED
            else self.causality.started_unless_succeeded
        )
        return next((s for s in started(name) if self.has_succeeded(s) and s not in self._held_back), None)


def completion_order(step: StepRecord) -> int:
    """Return a key that sorts steps as they completed. A result that the rules never saw comes last."""
    return step.sequence or (step.pending_result and step.pending_result.order) or 2**30 + step.position


def _handled_failures(
    before: _PreviousSteps, unfinished: list[str], redone: set[str], can_succeed: CanSucceed
) -> dict[str, str]:
    """Return the failures to keep, each with its reason. If the proof runs out of time, keeping is the safe side."""
    handled: dict[str, str] = {}
    for name in unfinished:
        if handler := before.handler(name):
            gone = redone.union(unfinished) - {name, *handled}
            gone.update(before.causality.consequences(sorted(gone)))
            kept = [
                Completion(before.today[n], s)
                for n, (_, s) in before.results.items()
                if n in before.today and n not in gone
            ]
            if name not in gone and can_succeed(kept) is not False:
                handled[name] = f"{before.why_unfinished(name)}, but {handler} made up for that"
    return handled


def _unreached(
    chain: Chain, planned: Mapping[str, StepPlan], records: Mapping[str, StepRecord], start_at: Sequence[str]
) -> list[str]:
    """Return the kept steps that an edit has put behind a step that is still to run."""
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
        (n for n, e in planned.items() if e.disposition is Disposition.KEPT),
        key=lambda n: completion_order(records[n]),
    ):
        if (decision := decide(snapshot)).end is None:
            apply(decision, snapshot)
        elif snapshot.true_ends:
            break
        by_operator = records[name].started_after is None
        if name in snapshot.active or name in by_facts or by_operator:
            snapshot[name] = records[name].result or snapshot[name]
        else:
            unreached.append(name)
    return unreached
