"""Generate small random chains that use the whole rule language."""

from datetime import timedelta

from chainflow.analysis.model import ChainModel, StepModel
from chainflow.protocols.states import COMPLETED, StepState, StepStatus, Verdict
from chainflow.rules import syntax
from chainflow.rules.parsing.parser import parse_rules
from chainflow.rules.syntax import And, Constant, End, Not, Or, Rule, RuleSet, Start, StateIn, Stop

STATES = [
    StepState.NOT_STARTED,
    StepState.SCHEDULED,
    StepState.RUNNING,
    StepState.STALLED,
    *sorted(COMPLETED),
]
CODES = [-1, 0, 1, 2, 124, 1013]
TEXTS = ["COMPLETED", "FAILED", "STOPPED", "EMPTY", "OTHER", ""]
KINDS = ["code", "exit status", "progress", "not"]
FACTS = [
    rule.condition for rule in parse_rules([], ":mode = 1 -> END\nEXISTS (SELECT 1 FROM t) -> END").rules
]
STEP_MODELS = [
    StepModel(success=StepStatus.succeeded("EMPTY"), success_codes=(2,)),
    StepModel(failure_codes=(124,), waits=True),
    StepModel(failure_codes=(), waits=True),
    StepModel(nested=Verdict.STALLS),
    StepModel(nested=Verdict.STALLS_IF_STOPPED),
    StepModel(notifies=True),
    StepModel(once=True),
]


def some(rng, choices, most):
    return tuple(rng.sample(choices, rng.randint(1, min(most, len(choices)))))


def random_condition(rng, steps, kinds=KINDS, depth=2):
    if depth and rng.random() < 0.45:
        operands = tuple(random_condition(rng, steps, kinds, depth - 1) for _ in range(rng.randint(2, 3)))
        condition = rng.choice([And, Or])(operands)
    else:
        condition = random_test(rng, rng.choice(steps), rng.choice([*kinds, "word", "word"]))
    return Not(condition) if "not" in kinds and rng.random() < 0.2 else condition


def random_test(rng, step, kind):
    match kind:
        case "code" if rng.random() < 0.6:
            return syntax.CodeCompare(step, rng.choice(list(syntax.COMPARISONS)), rng.choice(CODES))
        case "code":
            return syntax.CodeIn(step, some(rng, CODES, 3))
        case "exit status":
            return syntax.ExitStatusIn(step, some(rng, TEXTS, 3))
        case "fact":
            return rng.choice(FACTS)
        case "progress":
            return StateIn(step, frozenset(some(rng, STATES, 3)))
    return StateIn(step, rng.choice([COMPLETED, *syntax.STATE_WORDS.values()]))


def random_chain(rng, most_steps=5):
    # Each chain uses only some constructs, or nearly all would need the fully timed encoding.
    kinds = [kind for kind in [*KINDS, "fact"] if rng.random() < 0.4]
    steps = [f"s{n}" for n in range(rng.randint(2, most_steps))]

    def start(*targets):
        return Start(targets, timedelta(seconds=rng.choice([0, 0, 5])))

    roots = rng.randint(1, len(steps) - 1)
    rules = [(Constant(True), start(step)) for step in steps[:roots]]
    rules += [(random_condition(rng, steps[:n], kinds), start(steps[n])) for n in range(roots, len(steps))]
    # These may point backwards, and so make cycles.
    rules += [
        (random_condition(rng, steps, kinds), start(*some(rng, steps, 2))) for _ in range(rng.randint(0, 2))
    ]
    rules += [
        (random_condition(rng, steps, kinds, 1), Stop(some(rng, steps, 2))) for _ in range(rng.randint(0, 2))
    ]
    # Waiting for a step keeps an END from being true at the start, which would prove the chain trivially.
    for _ in range(rng.randint(1, 3)):
        awaited = random_test(rng, rng.choice(steps), "word")
        end = rng.choice([End(), End(), End(3), End(code_of=rng.choice(steps))])
        rules.append((And((awaited, random_condition(rng, steps, kinds))), end))
    if rng.random() < 0.7:
        rules.append((StateIn(steps[-1], rng.choice([COMPLETED, COMPLETED - {StepState.STOPPED}])), End()))
    if rng.random() < 0.6:
        rules.append((Or(tuple(StateIn(step, syntax.STATE_WORDS["FAILED"]) for step in steps)), End(1)))
    if rng.random() < 0.1:
        rules.append((syntax.Otherwise(), End(rng.choice([0, 2, 2]))))
    rng.shuffle(steps)
    numbered = tuple(Rule(*rule, line) for line, rule in enumerate(rules, start=1))
    skipped = frozenset(step for step in steps if rng.random() < 0.07)
    step_models = {step: rng.choice(STEP_MODELS) for step in steps if rng.random() < 0.2}
    # The search leaves out what a STOP rule does to a stalled chain.
    stoppable = {step for _, action in rules if isinstance(action, Stop) for step in action.steps}
    step_models = {
        step: n for step, n in step_models.items() if n.nested is Verdict.PROVED or step not in stoppable
    }
    return ChainModel(RuleSet(tuple(steps), numbered, skipped, polls=rng.random() < 0.4), step_models)
