"""Compare the analysis with exhaustive search on random chains. CHAINFLOW_TEST_ROUNDS multiplies their number."""

import os
import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations, product

import pytest

from chainflow.analysis.checks import assumptions, end_rules
from chainflow.analysis.checks.can_succeed import can_succeed
from chainflow.analysis.checks.properties import check_property
from chainflow.analysis.checks.races import races
from chainflow.analysis.checks.reachability import dead_rules, unreachable
from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import Completion
from chainflow.analysis.validate import with_causes
from chainflow.analysis.verdict import find_verdict
from chainflow.definitions.properties import IfThen, NeverStartUnless, NeverTogether
from chainflow.protocols.states import StepStatus
from chainflow.rules.parsing.parser import parse_rules
from chainflow.rules.syntax import End, Start, Stop
from tests.analysis import exhaustive
from tests.analysis.exhaustive import NOT_STARTED, TRUE, StateSpace, after_trace, assignments, value
from tests.analysis.random_chains import random_chain, random_condition, some

ROUNDS = int(os.environ.get("CHAINFLOW_TEST_ROUNDS", "1"))


def chains(seed, count, most_steps=4):
    rng = random.Random(seed)
    for _ in range(count * ROUNDS):
        model = random_chain(rng, most_steps)
        # pytest shows this if the test fails, and the last chain is the culprit.
        print("", *model.rule_set.rules, replace(model.rule_set, rules=()), model.step_models, sep="\n")
        yield model, AnalysisSession(model, lambda: 60)


def agrees(findings, space, has_problem):
    """Assert that there is a finding just if some state has the problem, and that its trace leads to one."""
    findings = list(filter(None, findings))
    assert bool(findings) == any(map(has_problem, space.states()))
    for finding in findings:
        assert any(map(has_problem, after_trace(space, finding.trace)))
    return bool(findings)


def test_verdicts_agree_and_every_trace_stalls():
    verdicts = Counter()
    for model, session in chains(1, 150, most_steps=3):
        analysis = find_verdict(session)
        verdicts[analysis.verdict] += 1
        assert analysis.verdict == exhaustive.verdict(model)
        for finding in analysis.findings:
            space = StateSpace(model, "by rule" if finding.code == "stall" else "any")
            assert any(state.stalls for state in after_trace(space, finding.trace))
    assert min(verdicts[verdict] for verdict in ("proved", "stalls", "stalls_if_stopped")) >= 5


def test_every_cause_stalls_and_every_fix_proves_and_does_no_harm():
    fixed_chains = 0
    for model, session in chains(2, 50, most_steps=3):
        analysis = with_causes(session, find_verdict(session), for_oracle=True)
        if analysis.verdict == "proved":
            continue
        assert any(finding.code == "stall" for finding in analysis.findings) == (analysis.verdict == "stalls")
        for finding in analysis.findings:
            assert any(state.stalls for state in after_trace(StateSpace(model), finding.trace))
        (fix,) = {finding.fix for finding in analysis.findings}
        added = parse_rules(model.rule_set.steps, "\n".join(fix)).rules
        conditions = [rule.condition for rule in added]
        before, after = (
            StateSpace(model, conditions=conditions).states(),
            StateSpace(model.with_rules(added)).states(),
        )
        assert not any(state.stalls for state in after)
        well_before, well_after = (
            {state.seen for state in each if state.succeeds} for each in (before, after)
        )
        assert well_before <= well_after
        if any(state.started for state in before):
            assert all(status[1] in (0, None) for seen in well_after - well_before for _, status in seen)
        fixed_chains += 1
    assert fixed_chains >= 15


@pytest.mark.slow
def test_steps_that_never_start_and_rules_that_never_fire():
    counts = Counter()
    for model, session in chains(3, 50, most_steps=3):
        states = StateSpace(model).states()
        fired = {r for s in states for r in s.true_rules if isinstance(r.action, End) or not ends_by_rule(s)}
        assert dead_rules(session) == set(model.conditions) - fired
        plain = ChainModel(replace(model.rule_set, skipped=frozenset()))
        codes = [finding.code for finding in unreachable(AnalysisSession(plain, lambda: 60))]
        started = {step for state in StateSpace(plain).states() for step in state.started}
        assert codes.count("never-starts") == len(set(model.rule_set.steps) - started)
        counts.update(set(codes))
    assert min(counts["never-starts"], counts["never-fires"]) >= 3


def ends_by_rule(state):
    return any(isinstance(rule.action, End) for rule in state.true_rules)


def finding_predicates(model):
    """Return what each finding means, as a test of one state."""
    rules = model.rule_set.rules
    stopped = {step for rule in rules if isinstance(rule.action, Stop) for step in rule.action.steps}
    at_once = {s for r in rules if isinstance(r.action, Start) and not r.action.delay for s in r.action.steps}
    workers = {step for step in at_once - stopped if not model.step(step).waits}
    handlers = end_rules.failure_handlers(model)

    def cuts_off(state):
        cut = workers.intersection(state.active) if state.codes else ()
        return any(state.succeeds or model.step(step).once for step in cut)

    def disagree(state):
        ends = [rule.action for rule in state.true_rules if isinstance(rule.action, End)]
        return any(
            (one == 0) != (other == 0) if a.code_of or b.code_of else one != other
            for (a, one), (b, other) in combinations(zip(ends, state.codes, strict=False), 2)
        )

    def hides(state):
        done = state.started.difference(state.active)
        failed = [step for step, status in state.seen if status[0] == "FAILED"]
        return state.succeeds and any(done.isdisjoint(handlers[step]) for step in failed)

    return {end_rules.cuts_off: cuts_off, end_rules.ends_disagree: disagree, end_rules.hidden_failure: hides}


def test_end_rule_checks_and_endless_polls():
    counts = Counter()
    for model, session in chains(4, 60, most_steps=3):
        for check, has_problem in finding_predicates(model).items():
            counts[check] += agrees(check(session), StateSpace(model, "none"), has_problem)
        counts["poll"] += agrees(
            assumptions.endless_poll(session), StateSpace(model), lambda state: state.is_polling
        )
        unstarted = dict.fromkeys(model.rule_set.steps, NOT_STARTED)
        at_start = any(value(rule.condition, unstarted) == TRUE for rule in model.end_rules)
        assert bool(list(end_rules.ends_at_start(model))) == at_start
    assert min(counts.values()) >= 1


def test_chains_that_cannot_succeed():
    counts = Counter()
    for model, session in chains(6, 60, most_steps=3):
        if model.happy_run.decision.end:
            can_succeed = any(state.succeeds for state in StateSpace(model).states())
            assert bool(list(end_rules.never_succeeds(session))) != can_succeed
            counts[can_succeed] += 1
    assert min(counts[True], counts[False]) >= 3


def has_race(model):
    endless = replace(
        model, rule_set=replace(model.rule_set, rules=tuple(set(model.conditions) - set(model.end_rules)))
    )
    real, continued = StateSpace(model, "none"), StateSpace(endless, "none")
    real.follows_polls = continued.follows_polls = False
    options = [real.possible_results(None, step) for step in model.rule_set.steps]
    for results, facts in product(product(*options), assignments(real.facts)):
        of_step = dict(zip(model.rule_set.steps, results, strict=True))
        states, beyond = (
            space.reachable(space.first_states(facts), lambda _, step, of_step=of_step: [of_step[step]])
            for space in (real, continued)
        )
        if len({state.succeeds for state in states if state.codes}) > 1:
            return True
        started = {step for state in states for step in state.started}
        if any(started - state.started for state in beyond if not state.active):
            return True
    return False


def test_races():
    counts = Counter()
    for model, session in chains(5, 50, most_steps=3):
        findings = list(races(session))
        assert bool(findings) == has_race(model)
        for finding in findings:
            results = defaultdict(set)
            for step, status in (*finding.run.trace, *finding.contrast.trace):
                results[step].add(status)
            assert all(len(statuses) == 1 for statuses in results.values())
            assert all(after_trace(StateSpace(model), run.trace) for run in (finding.run, finding.contrast))
        counts[bool(findings)] += 1
    assert min(counts[True], counts[False]) >= 5


def violations(rng, steps):
    step, apart = rng.choice(steps), (*rng.sample(steps, 2), *some(rng, steps, 1))
    first, second = (random_condition(rng, steps, depth=1) for _ in range(2))

    def unguarded(state):
        seen = dict(state.seen)
        return step in state.started and seen[step] == NOT_STARTED and value(first, seen) != TRUE

    def without_consequence(state):
        seen = dict(state.seen)
        return (state.codes or state.stalls) and value(first, seen) == TRUE and value(second, seen) != TRUE

    yield NeverStartUnless(step, first), [first], unguarded
    yield (
        NeverTogether(tuple(dict.fromkeys(apart))),
        [],
        lambda state: len(set(apart) & set(state.active)) > 1,
    )
    yield IfThen(first, second), [first, second], without_consequence


def test_properties():
    rng, counts = random.Random(0), Counter()
    for model, session in chains(6, 30, most_steps=3):
        for prop, conditions, is_broken in violations(rng, model.rule_set.steps):
            print(prop)
            space, finding = StateSpace(model, conditions=conditions), check_property(session, prop)
            assert bool(finding) == any(map(is_broken, space.states()))
            if finding:
                prefixes = (finding.trace[:length] for length in range(len(finding.trace) + 1))
                assert any(is_broken(state) for prefix in prefixes for state in after_trace(space, prefix))
            counts[type(prop), bool(finding)] += 1
    assert len(counts) == 6


def test_whether_a_run_can_still_succeed():
    rng, counts = random.Random(0), Counter()
    for model, _ in chains(7, 80):
        plain = ChainModel(model.rule_set)
        if (
            plain.facts
            or plain.rule_set.polls
            or any(monotonicity.progress_of for monotonicity in plain.monotonicity.values())
        ):
            continue
        run, steps = (
            plain.new_run(),
            [step for step in plain.rule_set.steps if step not in plain.rule_set.skipped],
        )
        results = [
            Completion(s, rng.choice([StepStatus.succeeded(), StepStatus.failed()])) for s in steps[:2]
        ]
        for result in results:
            run.play_while_running([result] if result.step in run.snapshot.active else [])
        space = StateSpace(plain)
        futures = space.reachable(after_trace(space, run.trace), space.possible_results)
        answer = can_succeed(plain.rule_set, results, lambda: 60)
        assert answer == any(state.succeeds for state in futures)
        counts[answer] += 1
    assert min(counts[True], counts[False]) >= 3
