"""Prove the property `ends_within`, or put into words the run that takes longer."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta

from chainflow.analysis.budget import OutOfBudget
from chainflow.analysis.checks.assumptions import sql_wait_hint
from chainflow.analysis.duration.bounds import ChainTree, DurationBounds
from chainflow.analysis.duration.limits import Millis, millis
from chainflow.analysis.duration.timeline import Leg, TimedRun
from chainflow.analysis.findings import ChainFinding, Severity, TimeBound
from chainflow.analysis.monotonicity import monotonicity_of
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.stalls.explain import describe_facts
from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import listing
from chainflow.protocols.formats import MAX_DURATION, write_exact_duration
from chainflow.protocols.states import Verdict
from chainflow.rules.facts import queries_of
from chainflow.rules.parsing.sql_rewrite import add_guards
from chainflow.rules.syntax import Stop, outside_facts

_MOST_STAGES_SHOWN = 20
_MOST_NAMED = 10


def check_ends_within(
    chain: Chain,
    session: AnalysisSession,
    verdict: Verdict,
    span: timedelta,
    pools: Mapping[str, int],
    *,
    is_thorough: bool,
) -> TimeBound | ChainFinding:
    """Return the bound that proves that every run ends within the span, or else a finding."""
    if verdict is Verdict.STALLS:
        return _refuted("a run can stall, and then it does not end.")
    if verdict is Verdict.UNDECIDED:
        return _undecided("a stall is not ruled out.")
    try:
        bounds = DurationBounds(chain, session, ChainTree(pools, session.time_left), {})
    except OutOfBudget as reason:
        return _undecided(f"{reason}.")
    limit, obstacle = millis(span), next(_obstacles(bounds), None)
    if not (obstacle or bounds.is_settled(limit)):
        with suppress(OutOfBudget):
            bounds.narrow(limit, is_thorough=is_thorough)
    upper, slowest = max(bounds.upper.values()), bounds.slowest_run
    if slowest and slowest.duration > limit:
        return _refuted(_describe(bounds, slowest), slowest)
    if upper <= limit and not obstacle:
        return TimeBound(span, timedelta(milliseconds=upper), tuple(_assumptions(bounds)))
    return _undecided(obstacle or _describe_gap(bounds, upper))


def _refuted(why: str, run: TimedRun | None = None) -> ChainFinding:
    message = f"this property does not hold: {why}"
    if run is None or _is_endless(run):
        return ChainFinding("property", Severity.ERROR, 0, message)
    return ChainFinding("property", Severity.ERROR, 0, message + describe_facts(run.replay), run.replay)


def _undecided(why: str) -> ChainFinding:
    return ChainFinding("property-undecided", Severity.ERROR, 0, f"this property is undecided: {why}")


def _is_endless(run: TimedRun) -> bool:
    """Tell whether the run never ends, or was made to last for decades since nothing limits it."""
    return run.duration > 2 * millis(MAX_DURATION)


def _written(time: Millis) -> str:
    return write_exact_duration(timedelta(milliseconds=time))


def _tree(bounds: DurationBounds) -> dict[DurationBounds, str]:
    """Return the chain and those nested in it, each once, with what stands before the names of its steps."""
    paths = {bounds: ""}
    for parent in (queue := [bounds]):
        for step, child in parent.children.items():
            if child not in paths:
                paths[child] = f"{paths[parent]}{step}."
                queue.append(child)
    return paths


def _obstacles(bounds: DurationBounds) -> Iterator[str]:
    """Yield what the upper bound does not allow for."""
    for each, path in _tree(bounds).items():
        model = each.model
        for step in each.children:
            if model.step(step).nested in (Verdict.STALLS, Verdict.UNDECIDED):
                yield f"the nested chain of '{path}{step}' may stall. Validate {each.chain.children[step].file}."
        for step, limits in each.limits.items():
            if limits.pauses:
                yield f"'{path}{step}' pauses for an operator."
        for rule, condition in model.conditions.items() if model.facts else ():
            for fact in outside_facts(condition):
                completed = model.awaited_by(rule) | monotonicity_of(add_guards(fact)).awaits
                if not fact.is_polled and (unknown := [s for s in fact.steps if s not in completed]):
                    yield f"{fact} can change while '{path}{unknown[0]}' is under way, at a time that is not known."


def _assumptions(bounds: DurationBounds) -> Iterator[str]:
    tree = _tree(bounds)
    most = max((run.most_at_work for each in tree for run in each.slowest.values()), default=0)
    at_once = f" ({most:,} steps may work at once)" if most > 1 else ""
    yield f"a slot is free whenever max_parallel and the pools allow one{at_once}"
    yield "no other run, operator or crash gets in the way"
    has_queries = any(queries_of(fact) for each in tree for fact in each.model.facts)
    yield (
        "chainflow's own work " + ("and the rules' subqueries take" if has_queries else "takes") + " no time"
    )
    if any(each.alarms for each in tree):
        yield "the run starts no sooner than planned, and its zone's clock is not put back"


def _describe(bounds: DurationBounds, run: TimedRun) -> str:
    if _is_endless(run):
        return f"a run can go on for ever.{_describe_unlimited(bounds)}"
    stages, at = [], 0.0
    for leg in run.path:
        stages += _poll_stage(leg.started - at, leg)
        stages.append((leg.ended - leg.started, _describe_leg(leg)))
        at = leg.ended
    stages += _poll_stage(run.evaluated_at - at, None)
    if stopping := run.duration - run.evaluated_at:
        stages.append((stopping, f"{_written(stopping)} for the active steps to stop"))
    took = f"a run can take {_written(run.duration)}"
    if len(stages) <= _MOST_STAGES_SHOWN:
        return f"{took}: {', then '.join(words for _, words in stages)}."
    longest = heapq.nlargest(_MOST_NAMED, stages, key=lambda stage: stage[0])
    return f"{took}, in {len(stages):,} stages. The longest are {', '.join(words for _, words in longest)}."


def _poll_stage(time: Millis, before: Leg | None) -> list[tuple[Millis, str]]:
    what = f"starts '{before.step}'" if before else "ends the run"
    return [(time, f"{_written(time)} until a poll {what}")] if time else []


def _describe_leg(leg: Leg) -> str:
    details = [
        leg.ready > leg.started and f"a delay of {_written(min(leg.ready, leg.ended) - leg.started)}",
        leg.attempts > 1 and f"{leg.attempts:,} attempts",
        leg.waited and f"{_written(leg.waited)} without a slot",
        leg.stops_at is not None and "a STOP",
    ]
    among = ", ".join(each for each in details if isinstance(each, str))
    return f"'{leg.step}' {_written(leg.ended - leg.started)}" + (f" (with {among})" if among else "")


def _describe_unlimited(bounds: DurationBounds) -> str:
    """Name what has no limit, in sentences that each begin with a space."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    hint = ""
    for each, path in _unlimited_chains(bounds, "", set()):
        run = each.slowest_run
        for name, limits in each.limits.items():
            is_left = (
                run and run.duration == math.inf and name in run.legs and run.legs[name].ended == math.inf
            )
            if not (is_left or (each.can_work(name) and not each.model.stop_rules[name])):
                continue
            if limits.pauses:
                names["Paused for an operator"].append(f"'{path}{name}'")
            if limits.parts == math.inf:
                names["No limit to the number of parts"].append(f"'{path}{name}'")
            if limits.attempt == math.inf and name not in each.children:
                names["No timeout"].append(f"'{path}{name}'")
        for rule in each.model.polled_rules if each.model.rule_set.polls else ():
            facts = outside_facts(rule.condition)
            if not isinstance(rule.action, Stop) and any(f.is_polled and f not in each.alarms for f in facts):
                names["No limit to polling"].append(
                    f"line {rule.line}" + (f" of {each.chain.file}" if path else "")
                )
                hint = hint or sql_wait_hint(each.model.conditions[rule])
    return "".join(f" {why}: {listing(found, _MOST_NAMED)}." for why, found in names.items()) + hint


def _unlimited_chains(
    bounds: DurationBounds, path: str, seen: set[DurationBounds]
) -> Iterator[tuple[DurationBounds, str]]:
    if bounds not in seen and max(bounds.upper.values()) == math.inf:
        seen.add(bounds)
        yield bounds, path
        for step, child in bounds.children.items():
            if not bounds.chain.steps[step].timeout:
                yield from _unlimited_chains(child, f"{path}{step}.", seen)


def _describe_gap(bounds: DurationBounds, upper: Millis) -> str:
    run = bounds.slowest_run
    known = (
        f"the slowest run that was found takes {_written(run.duration)}"
        if run
        else "no run that ends was found"
    )
    if upper < math.inf:
        return f"{known}, but the least that could be proved is {_written(upper)}."
    unread = [fact for each in _tree(bounds) for fact in each.unread_clock_facts]
    clock = f" It is not known when {unread[0]} changes." if unread else ""
    return f"{known}, and no limit could be proved.{clock}{_describe_unlimited(bounds)}"
