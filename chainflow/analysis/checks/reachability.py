"""Find the steps that no run starts, and the rules that no run fires."""

from collections.abc import Iterator
from dataclasses import replace

from chainflow.analysis.checks.sample_runs import unfired_in_sample_runs
from chainflow.analysis.encoding.formula import is_true
from chainflow.analysis.encoding.smt import any_of
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession
from chainflow.protocols.errors import listing
from chainflow.rules.syntax import Rule, Start

_MAX_LISTED = 4


def unreachable(session: AnalysisSession) -> Iterator[ChainFinding]:
    model = session.model
    dead = dead_rules(_without_skips(session))
    dead_steps = {step: rules for step, rules in model.start_rules.items() if dead.issuperset(rules)}
    # A dead rule that waits for a dead step, or would only start one, is reported with that step.
    blamed = [
        rule
        for rule in model.conditions
        if rule in dead
        and model.awaited_by(rule).isdisjoint(dead_steps)
        and not (isinstance(rule.action, Start) and all(step in dead_steps for step in rule.action.steps))
    ]
    yield from _dead_step_findings(model, dead_steps)
    reason = "in every run its condition is false, or an END comes first"
    if len(blamed) <= _MAX_LISTED:
        yield from (_warning("never-fires", rule, f"this rule can never fire: {reason}.") for rule in blamed)
    else:
        others = f"{len(blamed) - 1:,} others, on lines {listing([str(rule.line) for rule in blamed[1:]])}"
        yield _warning("never-fires", blamed[0], f"this rule can never fire: {reason}. Nor can {others}.")


def dead_rules(session: AnalysisSession) -> set[Rule]:
    """Return the rules that hold at no evaluation at which they could act."""
    model = session.model
    if not (unfired := unfired_in_sample_runs(model)):
        return set()
    timed = session.timed
    fires = {rule: timed.define(timed.termination.fires(rule)) for rule in unfired}
    while fires and (solution := timed.find(any_of(fires.values()))) is not None:
        fires = {rule: term for rule, term in fires.items() if not is_true(term, solution)}
    return set(fires)


def _without_skips(session: AnalysisSession) -> AnalysisSession:
    """Return a session in which any step can fail: a handler for a failure that cannot happen today is no mistake."""
    rule_set, steps = session.model.rule_set, session.model.step_models
    if not rule_set.skipped and all(step.failure_codes is None for step in steps.values()):
        return session
    steps = {name: replace(step, failure_codes=None) for name, step in steps.items()}
    plain = AnalysisSession(ChainModel(replace(rule_set, skipped=frozenset()), steps), session.time_left)
    plain.allows_timed = session.allows_timed
    return plain


def _dead_step_findings(model: ChainModel, dead_steps: dict[str, list[Rule]]) -> Iterator[ChainFinding]:
    def follows_another(step: str) -> bool:
        rules = dead_steps[step]
        return bool(rules) and all(not model.awaited_by(rule).isdisjoint(dead_steps) for rule in rules)

    steps = sorted(dead_steps, key=follows_another)
    for step in steps if len(steps) <= _MAX_LISTED else steps[:1]:
        if not dead_steps[step]:
            reason = "no rule starts it"
        elif follows_another(step):
            awaited = min(model.awaited_by(dead_steps[step][0]).intersection(dead_steps))
            reason = f"it waits for '{awaited}', which never starts"
        else:
            reason = "in every run its rule is false, or an END comes first"
        message = f"'{step}' can never start: {reason}."
        if len(steps) > _MAX_LISTED:
            message += f" Nor can {len(steps) - 1:,} others: {listing(steps[1:])}."
        if dead_steps[step]:
            yield _warning("never-starts", dead_steps[step][0], message)
        else:
            yield ChainFinding("never-starts", Severity.WARNING, 0, message, key=("steps", step))


def _warning(code: str, rule: Rule, message: str) -> ChainFinding:
    return ChainFinding(code, Severity.WARNING, rule.line, message)
