"""Play a chain's rules without running anything. This needs no store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

from chainflow.analysis.simulation import simulator
from chainflow.analysis.simulation.scenario import read_scenario
from chainflow.analysis.simulation.simulator import SimulatedRun, reads_only_params
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.definitions.params import bind
from chainflow.protocols.errors import BadInput
from chainflow.rules.facts import FactContext, FactError, evaluate_fact
from chainflow.rules.syntax import OutsideFact, facts_of
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder
from chainflow.workspace.scripts import is_script


def simulate(
    folder: Folder,
    target: str | Sequence[str],
    params: Mapping[str, object] | None = None,
    *,
    name: str | None = None,
    **wishes: Any,
) -> tuple[Chain, SimulatedRun]:
    """`wishes` are those of `read_scenario`. Facts about parameters that they leave open are worked out."""
    workspace = Workspace(folder)
    chain = workspace.chain_or_script(target, name)
    scenario = read_scenario(chain.rule_set, **wishes)
    for step in scenario.stalls:
        if chain.steps[step].handler != "nested":
            raise BadInput(f"only a nested chain can stall, and '{step}' is a {chain.steps[step].kind} step.")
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
    return chain, simulator.simulate(chain.rule_set, scenario)


def _job_named(workspace: Workspace, target: str | Sequence[str]) -> Job | None:
    name = target if isinstance(target, str) else target[0]
    if is_script(name):
        return None
    file, job = workspace.find(name)
    return workspace.chain(file).spec.jobs[job] if job else None


def _evaluate_facts(
    facts: list[OutsideFact], chain: Chain, given: Mapping[str, object], now: datetime
) -> dict[OutsideFact, bool]:
    world = FactContext({**bind(chain.spec.params, given, now), "planned": now}, _no_step, now)
    try:
        return {fact: bool(evaluate_fact(fact, world, {})) for fact in facts}
    except FactError as error:
        raise BadInput(str(error)) from None


def _no_step(name: str) -> NoReturn:
    raise AssertionError(f"a fact about parameters has read the step {name}")
