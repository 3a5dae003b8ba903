"""Steps that no run starts, and rules that no run fires."""

from collections.abc import Iterator
from dataclasses import replace

from chainflow.analysis.encoding.smt import any_of, is_true
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.model import Subject
from chainflow.analysis.session import Study
from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.protocols.errors import listing
from chainflow.protocols.states import StepStatus
from chainflow.rules.syntax import Rule, Start

_MOST_APART = 4
_MOST_DETOURS = 4


def unreachable(study: Study) -> Iterator[ChainFinding]:
    subject = study.subject
    dead = dead_rules(_without_skips(study))
    idle = {step: rules for step, rules in subject.starters.items() if dead.issuperset(rules)}
    # A rule that is dead for the sake of an idle step, or that makes one idle, is told with that step.
    blamed = [
        rule
        for rule in subject.conditions
        if rule in dead
        and subject.trends[rule].awaits.isdisjoint(idle)
        and not (isinstance(rule.action, Start) and all(step in idle for step in rule.action.steps))
    ]
    yield from _idle_steps(subject, idle)
    reason = "in every run its condition is false, or an END comes first"
    if len(blamed) <= _MOST_APART:
        yield from (_warning("never-fires", rule, f"this rule can never fire: {reason}.") for rule in blamed)
    else:
        others = f"{len(blamed) - 1:,} others, on lines {listing([str(rule.line) for rule in blamed[1:]])}"
        yield _warning("never-fires", blamed[0], f"this rule can never fire: {reason}. Nor can {others}.")


def dead_rules(study: Study) -> set[Rule]:
    """The rules that hold at no evaluation at which they could act."""
    subject = study.subject
    if not (unseen := _unseen_near_happy_run(subject)):
        return set()
    timed = study.timed
    fires = {rule: timed.runs.formula.named(timed.course.fires(rule)) for rule in unseen}
    while fires and (model := timed.find(any_of(fires.values()))) is not None:
        fires = {rule: term for rule, term in fires.items() if not is_true(term, model)}
    return set(fires)


def _without_skips(study: Study) -> Study:
    """A handler for a failure that cannot happen today is a precaution, not a mistake."""
    subject = study.subject
    if not subject.rule_set.skipped and all(nature.only_codes is None for nature in subject.natures.values()):
        return study
    natures = {step: replace(nature, only_codes=None) for step, nature in subject.natures.items()}
    plain = Study(Subject(replace(subject.rule_set, skipped=frozenset()), natures), study.time_left)
    plain.may_time = study.may_time
    return plain


def _unseen_near_happy_run(subject: Subject) -> list[Rule]:
    """The rules that fire neither in the happy run nor, as far as a quick look shows, after one mishap."""
    if not (unseen := set(subject.conditions) - _fired_in(subject.happy_run)):
        return []
    run = subject.begin()
    detours: dict[StepStatus, list[str]] = {}
    for step, success in subject.happy_run.trace:
        if not unseen:
            break
        if step not in subject.rule_set.skipped:
            for mishap in filter(None, (subject.nature(step).failure, StepStatus.stopped())):
                if news := unseen & run.firing_if(step, mishap):
                    unseen -= news
                    detours.setdefault(mishap, []).append(step)
        run.play(Completion(step, success))
    # A rule may wait for a handler, and so fire only later in such a run.
    for mishap, steps in detours.items():
        for step in steps[:_MOST_DETOURS]:
            if unseen:
                unseen -= _fired_in(subject.run_with({step: mishap}))
    return [rule for rule in subject.conditions if rule in unseen]


def _fired_in(run: Replay) -> set[Rule]:
    return run.held | run.snapshot.true_ends


def _idle_steps(subject: Subject, idle: dict[str, list[Rule]]) -> Iterator[ChainFinding]:
    def follows_another(step: str) -> bool:
        return bool(idle[step]) and all(
            not subject.trends[rule].awaits.isdisjoint(idle) for rule in idle[step]
        )

    steps = sorted(idle, key=follows_another)
    for step in steps if len(steps) <= _MOST_APART else steps[:1]:
        if not idle[step]:
            reason = "no rule starts it"
        elif follows_another(step):
            awaited = min(subject.trends[idle[step][0]].awaits.intersection(idle))
            reason = f"it waits for '{awaited}', which never starts"
        else:
            reason = "in every run its rule is false, or an END comes first"
        message = f"'{step}' can never start: {reason}."
        if len(steps) > _MOST_APART:
            message += f" Nor can {len(steps) - 1:,} others: {listing(steps[1:])}."
        if idle[step]:
            yield _warning("never-starts", idle[step][0], message)
        else:
            yield ChainFinding("never-starts", Severity.WARNING, 0, message, key=("steps", step))


def _warning(code: str, rule: Rule, message: str) -> ChainFinding:
    return ChainFinding(code, Severity.WARNING, rule.line, message)
