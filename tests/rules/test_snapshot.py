import random

import pytest

from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.explain import evaluate_condition
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import End, Rule, RuleSet, Start, Stop
from tests.analysis.random_chains import random_condition

STEPS = ("a", "b", "c", "d")
UNDER_WAY = [StepStatus(StepState.SCHEDULED), StepStatus(StepState.RUNNING)]
STATUSES = [
    StepStatus(),
    *UNDER_WAY,
    StepStatus.succeeded(),
    StepStatus.succeeded("empty"),
    StepStatus.failed(),
    StepStatus.failed(124, "other"),
    StepStatus.stopped(),
]


def targets(rules, verb):
    return {step for rule in rules if isinstance(rule.action, verb) for step in rule.action.steps}


@pytest.mark.parametrize("seed", range(3))
def test_truth_kept_incrementally_is_truth_worked_out_afresh(seed):
    rng = random.Random(seed)
    for _ in range(40):
        actions = [End(), End(), End(), *(verb(tuple(rng.sample(STEPS, 2))) for verb in (Start, Start, Stop))]
        rules = tuple(Rule(random_condition(rng, STEPS, depth=3), action) for action in actions)
        snapshot = Snapshot(RuleSet(STEPS, rules))
        for _ in range(30):
            true = [rule for rule in rules if evaluate_condition(rule.condition, snapshot.__getitem__)]
            assert snapshot.true_ends == {rule for rule in true if isinstance(rule.action, End)}
            assert snapshot.startable == {s for s in targets(true, Start) if snapshot[s] == StepStatus()}
            assert snapshot.stoppable == {s for s in targets(true, Stop) if snapshot[s] in UNDER_WAY}
            # Any change at all, since an operator can set a step back.
            snapshot[rng.choice(STEPS)] = rng.choice(STATUSES)
