"""Model a chain for analysis: its rules, and the results that each of its steps can have."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from chainflow.analysis.monotonicity import Monotonicity, monotonicity_of
from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.protocols.states import StepState, StepStatus, Verdict
from chainflow.rules import syntax
from chainflow.rules.syntax import Condition, End, OutsideFact, Rule, RuleSet, Start, StepTest, Stop

_FAILURE = StepStatus.failed()


@dataclass(frozen=True, slots=True)
class StepModel:
    """A step model says how a step can end. By default it can end in any way."""

    success: StepStatus = field(default_factory=StepStatus.succeeded)
    # If given, it fails with no other code.
    failure_codes: tuple[int, ...] | None = None
    # Exit codes that count as success, so that it never fails with them.
    success_codes: tuple[int, ...] = ()
    # The verdict of the chain that it runs.
    nested: Verdict = Verdict.PROVED
    # A step that only waits or notifies has no work to cut off, and does not make up for a failure.
    waits: bool = False
    notifies: bool = False
    once: bool = False
    is_skipped: bool = False

    @property
    def failure(self) -> StepStatus | None:
        """Return the step's most ordinary failure, or None if it cannot fail."""
        codes = self.failure_codes
        return _FAILURE if codes is None else next(map(StepStatus.failed, codes), None)


_ANY_STEP = StepModel()
_SKIPPED = StepModel(failure_codes=(), waits=True, is_skipped=True)


@dataclass(frozen=True)
class ChainModel:
    """A chain model indexes a chain's rules for the analysis, and plays simple runs of it."""

    rule_set: RuleSet
    step_models: Mapping[str, StepModel] = field(default_factory=dict)
    _runs: dict[object, Replay] = field(default_factory=dict, init=False, compare=False, repr=False)

    def step(self, step: str) -> StepModel:
        return _SKIPPED if step in self.rule_set.skipped else self.step_models.get(step, _ANY_STEP)

    @cached_property
    def conditions(self) -> dict[Rule, Condition]:
        """Return the condition of every rule but OTHERWISE."""
        return {r: r.condition for r in self.rule_set.rules if not isinstance(r.condition, syntax.Otherwise)}

    @cached_property
    def monotonicity(self) -> dict[Rule, Monotonicity]:
        return {rule: monotonicity_of(condition) for rule, condition in self.conditions.items()}

    @cached_property
    def literals(self) -> dict[Rule, list[syntax.ConditionLiteral]]:
        return {rule: list(syntax.literals(condition)) for rule, condition in self.conditions.items()}

    @cached_property
    def tests(self) -> dict[str, list[StepTest]]:
        """Return the tests that the rules make of each step."""
        tests: dict[str, list[StepTest]] = {step: [] for step in self.rule_set.steps}
        for test, _ in chain.from_iterable(self.literals.values()):
            if not isinstance(test, OutsideFact):
                tests[test.step].append(test)
        return tests

    @cached_property
    def start_rules(self) -> dict[str, list[Rule]]:
        return self._rules_by_target(Start)

    @cached_property
    def stop_rules(self) -> dict[str, list[Rule]]:
        return self._rules_by_target(Stop)

    @cached_property
    def end_rules(self) -> dict[Rule, End]:
        """Return the action of every END rule but OTHERWISE."""
        return {rule: rule.action for rule in self.conditions if isinstance(rule.action, End)}

    @cached_property
    def otherwise(self) -> list[End]:
        actions = (rule.action for rule in self.rule_set.rules if rule not in self.conditions)
        return [action for action in actions if isinstance(action, End)]

    @cached_property
    def facts(self) -> list[OutsideFact]:
        tests = (test for test, _ in chain.from_iterable(self.literals.values()))
        return list(dict.fromkeys(test for test in tests if isinstance(test, OutsideFact)))

    @cached_property
    def polled_rules(self) -> list[Rule]:
        return [rule for rule, monotonicity in self.monotonicity.items() if monotonicity.is_polled]

    @cached_property
    def has_monotone_starts(self) -> bool:
        return all(self.monotonicity[r].is_monotone for rules in self.start_rules.values() for r in rules)

    def awaited_by(self, rule: Rule) -> frozenset[str]:
        """Return the steps that have completed whenever the rule holds."""
        return self.monotonicity[rule].awaits

    @property
    def happy_run(self) -> Replay:
        """Return the run in which every step that starts succeeds."""
        return self.run_with({})

    def new_run(self) -> Replay:
        """Return a run at its start, with every outside fact true."""
        return Replay(self.rule_set, facts=dict.fromkeys(self.facts, True))

    def run_with(self, results: Mapping[str, StepStatus]) -> Replay:
        """Return the run in which steps complete in the order in which they start, and all but these succeed."""
        if (key := frozenset(results.items())) not in self._runs:
            run = self.new_run()
            self._runs[key] = run.play_to_end(lambda step: results.get(step) or self.step(step).success)
        return self._runs[key]

    def run_with_slow_step(self, step: str) -> Replay:
        """Return the happy run, for as long as it can go on without this step's result."""
        return self.new_run().play_to_end(lambda other: self.step(other).success, except_step=step)

    def deviations(self, run: Replay) -> list[Completion]:
        """Return the run's deviations: its results other than a plain success."""
        return [result for result in run.trace if result.status != self.step(result.step).success]

    def needs_outside_stop(self, run: Replay) -> bool:
        """Return whether an operator or a crash has stopped a step of the run, or of a nested chain."""
        return bool(run.stopped_from_outside) or any(
            status.state is StepState.STALLED and self.step(step).nested is Verdict.STALLS_IF_STOPPED
            for step, status in run.trace
        )

    def with_rules(self, rules: Iterable[Rule]) -> "ChainModel":
        return replace(self, rule_set=replace(self.rule_set, rules=(*self.rule_set.rules, *rules)))

    def _rules_by_target(self, action: type[Start | Stop]) -> dict[str, list[Rule]]:
        rules: dict[str, list[Rule]] = {step: [] for step in self.rule_set.steps}
        for rule in self.conditions:
            if isinstance(rule.action, action):
                for step in rule.action.steps:
                    rules[step].append(rule)
        return rules
