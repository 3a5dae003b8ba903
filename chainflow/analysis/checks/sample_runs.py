"""Show without the solver that most rules can fire: in the happy run, or in one where a single step deviates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from chainflow.analysis.model import ChainModel
from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.protocols.states import StepStatus
from chainflow.rules.explain import evaluate_condition
from chainflow.rules.syntax import OutsideFact, Rule, StepTest

_MAX_SAMPLE_RUNS = 4
_STOP = StepStatus.stopped()

# Rules that fire if the happy run goes on until this step completes, and the step has this result instead.
_Firing = tuple[Completion, set[Rule]]


def unfired_in_sample_runs(model: ChainModel) -> list[Rule]:
    """Return the rules that fire neither in the happy run nor in a few runs with one deviation."""
    unfired = set(model.conditions) - _fired_in(model.happy_run)
    # The plain firings settle most large chains, and spare them a second replay.
    if not unfired or not _still_unfired(model, unfired, _plain_firings(model, unfired)):
        return []
    unfired = _still_unfired(model, unfired, _replayed_firings(model))
    return [rule for rule in model.conditions if rule in unfired]


def _still_unfired(model: ChainModel, rules: set[Rule], firings: Iterable[_Firing]) -> set[Rule]:
    unfired = set(rules)
    triggers: defaultdict[StepStatus, list[str]] = defaultdict(list)
    for (step, deviation), firing in firings:
        if not unfired.isdisjoint(firing):
            unfired -= firing
            triggers[deviation].append(step)
        if not unfired:
            break
    # A rule may wait for a handler, and so fire only later in such a run.
    for deviation, steps in triggers.items():
        for step in steps[:_MAX_SAMPLE_RUNS]:
            if unfired:
                unfired -= _fired_in(model.run_with({step: deviation}))
    return unfired


def _plain_firings(model: ChainModel, unfired: set[Rule]) -> Iterator[_Firing]:
    """Find those that need no replay: the rule tests one step alone, and no END can come first."""
    rules_of: defaultdict[str | None, list[Rule]] = defaultdict(list)
    for rule in unfired:
        tested = {None if isinstance(test, OutsideFact) else test.step for test, _ in model.literals[rule]}
        if len(tested) == 1:
            rules_of[tested.pop()].append(rule)
    tests_of_ends: defaultdict[str, list[tuple[StepTest, bool]]] = defaultdict(list)
    for rule in model.end_rules:
        for test, wanted in model.literals[rule]:
            if not isinstance(test, OutsideFact):
                tests_of_ends[test.step].append((test, wanted))
    for step, _ in model.happy_run.trace:
        rules = set(rules_of.get(step, ()))
        for deviation in _deviations(model, step):
            status_of = {step: deviation}.__getitem__
            firing = {rule for rule in rules if evaluate_condition(model.conditions[rule], status_of)}
            if firing and any(test.holds(deviation) is wanted for test, wanted in tests_of_ends[step]):
                firing = {rule for rule in firing if rule in model.end_rules}
            rules -= firing
            yield Completion(step, deviation), firing


def _replayed_firings(model: ChainModel) -> Iterator[_Firing]:
    run = model.new_run()
    for success in model.happy_run.trace:
        for deviation in _deviations(model, success.step):
            yield Completion(success.step, deviation), run.rules_firing_if(success.step, deviation)
        run.play(success)


def _deviations(model: ChainModel, step: str) -> Iterable[StepStatus]:
    return () if step in model.rule_set.skipped else filter(None, (model.step(step).failure, _STOP))


def _fired_in(run: Replay) -> set[Rule]:
    return run.fired_rules | run.snapshot.true_ends
