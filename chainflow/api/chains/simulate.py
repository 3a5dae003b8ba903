"""Play a chain's rules without running anything. This needs no store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

from chainflow.analysis.simulation import simulator
from chainflow.analysis.simulation.replay import Completion, DelayOver, Event, FactChange, Poll
from chainflow.analysis.simulation.scenario import WORD_BY_TRUTH, read_scenario
from chainflow.analysis.simulation.simulator import reads_only_params
from chainflow.api.context import Context
from chainflow.api.serialize import Hidden, Inline
from chainflow.api.unmet_rules import UnmetRuleReport, describe_status, describe_unmet
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.definitions.params import bind
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.states import REJECTED, RunState, StepState, StepStatus
from chainflow.rules.decide import Decision
from chainflow.rules.facts import FactContext, FactError, evaluate_fact
from chainflow.rules.syntax import OutsideFact, Rule, facts_of
from chainflow.workspace.files import Workspace
from chainflow.workspace.scripts import is_script


class StepAndStatus(NamedTuple):
    """Gives the status of a step in a simulation or a counterexample."""

    step: str
    status: Inline[StepStatus]


class FactValue(NamedTuple):
    """Says what an outside fact is taken to be."""

    fact: str
    truth: bool


class FiredRule(NamedTuple):
    """Quotes a rule that fired, with the steps that it started or stopped."""

    line: int
    rule: str
    steps: list[str]
    # Its action names other steps too, on which it had no effect.
    is_partial: Hidden[bool]


class SimulationMoment(NamedTuple):
    """Describes one event in words, and the rules that it made fire."""

    event: str
    step: str | None
    fired: list[FiredRule]


class SimulationReport(NamedTuple):
    """Says how a chain would run, event by event, and how it would end."""

    chain: str
    state: RunState
    error_code: int | None
    steps: list[StepAndStatus]
    cut_off: Sequence[str]
    facts: list[FactValue]
    moments: list[SimulationMoment]
    unmet: list[UnmetRuleReport]
    started: Hidden[tuple[str, ...]]


def simulate(
    context: Context,
    target: str | Sequence[str],
    params: Mapping[str, object] | None = None,
    *,
    name: str | None = None,
    **choices: Any,
) -> SimulationReport:
    """Simulate a chain with the `choices` that `read_scenario` takes. Open facts about parameters are worked out."""
    workspace = context.workspace
    chain = workspace.chain_or_script(target, name)
    scenario = read_scenario(chain.rule_set, **choices)
    for step in scenario.stalls:
        if chain.steps[step].handler != "nested":
            raise BadInput(f"only a nested chain can stall, and '{step}' is a {chain.steps[step].kind} step.")
    outcomes = {step: _as_it_can_be(chain, step, status) for step, status in scenario.outcomes.items()}
    scenario = replace(scenario, outcomes=outcomes)
    left_open = [
        fact for fact in facts_of(chain.rule_set) if reads_only_params(fact) and fact not in scenario.facts
    ]
    if params or left_open:
        job = _job_named(workspace, target)
        now = datetime.now(workspace.zone(job))
        truths = _evaluate_facts(
            left_open, chain, {**(job.params_for(now) if job else {}), **(params or {})}, now
        )
        scenario = replace(scenario, facts={**scenario.facts, **truths})
    run = simulator.simulate(chain.rule_set, scenario)
    return SimulationReport(
        chain=chain.name,
        state=run.state,
        error_code=run.error_code,
        steps=[StepAndStatus(step, status) for step, status in run.steps.items()],
        cut_off=run.cut_off,
        facts=[FactValue(str(fact), truth) for fact, truth in run.facts.items()],
        moments=[
            SimulationMoment(_describe_event(event), getattr(event, "step", None), _fired_rules(decision))
            for event, decision in run.timeline
        ],
        unmet=describe_unmet(run.unmet, run.steps.__getitem__),
        started=run.started,
    )


def _as_it_can_be(chain: Chain, step: str, status: StepStatus) -> StepStatus:
    """Take an approval's plain failure for a rejection, and refuse a code that it never has."""
    codes = chain.steps[step].failure_codes if chain.steps[step].approve else None
    if codes is None or status.state is not StepState.FAILED or status.error_code in codes:
        return status
    if status.error_code != 1:
        raise BadInput(f"the approval '{step}' can fail only with: {listing(list(map(str, sorted(codes))))}.")
    return status._replace(error_code=REJECTED)


def _job_named(workspace: Workspace, target: str | Sequence[str]) -> Job | None:
    name = target if isinstance(target, str) else target[0]
    if is_script(name):
        return None
    file, job = workspace.find(name)
    return workspace.chain(file).spec.jobs[job] if job else None


def _evaluate_facts(
    facts: list[OutsideFact], chain: Chain, given: Mapping[str, object], now: datetime
) -> dict[OutsideFact, bool]:
    fact_context = FactContext({**bind(chain.spec.params, given, now), "planned": now}, _no_step, now)
    try:
        return {fact: bool(evaluate_fact(fact, fact_context, {})) for fact in facts}
    except FactError as error:
        raise BadInput(str(error)) from None


def _no_step(name: str) -> NoReturn:
    raise AssertionError(f"a fact about parameters has read the step {name}")


def _describe_event(event: Event | None) -> str:
    match event:
        case Completion(step, status):
            return describe_status(step, status)
        case DelayOver(step):
            return f"{step} has waited out its delay"
        case FactChange(fact, truth):
            return f"{fact} turns {WORD_BY_TRUTH[truth]}"
        case Poll():
            return "the evaluation interval passes"
    return "the run begins"


def _fired_rules(decision: Decision) -> list[FiredRule]:
    """List the rules that had an effect, in the order of their lines."""
    fired: dict[Rule, list[str]] = {decision.end.rule: []} if decision.end else {}
    for step, rule in (*decision.stops, *(start[:2] for start in decision.starts)):
        fired.setdefault(rule, []).append(step)
    return [
        FiredRule(rule.line, str(rule), steps, 0 < len(steps) < len(getattr(rule.action, "steps", ())))
        for rule, steps in sorted(fired.items(), key=lambda pair: pair[0].line)
    ]
