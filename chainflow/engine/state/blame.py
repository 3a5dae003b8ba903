"""Decide which steps are to blame for a run that went wrong."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence

from chainflow.definitions.chain import Chain
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import RunState, StepState


def culprits(
    run: RunRecord, steps: Collection[StepRecord], load_chain: Callable[[], Chain]
) -> list[StepRecord]:
    """Return the steps that failed in this run or, if none did, those that were stopped.

    The step to blame comes first: the earliest failure that the rules could not make up for. The definition is
    loaded only if there are several failures to choose from.
    """
    whole = sorted((step for step in steps if not step.part_of), key=lambda step: step.sequence or 0)
    own = [step for step in whole if step.kept_from is None]
    failed = [step for step in own if step.state is StepState.FAILED]
    if len(failed) > 1:
        handled = _count_handled(run, load_chain(), whole, failed)
        return failed[handled:] + failed[:handled]
    return failed or [step for step in own if step.state is StepState.STOPPED]


def _count_handled(
    run: RunRecord, chain: Chain, steps: Sequence[StepRecord], failed: Sequence[StepRecord]
) -> int:
    """Count the first failures despite which the run would have succeeded, had all later work gone well."""
    from chainflow.analysis.simulation.scenario import Scenario
    from chainflow.analysis.simulation.simulator import simulate
    from chainflow.rules.explain import recorded_facts

    facts = {fact: bool(truth) for fact, truth in recorded_facts(chain.rule_set, run.facts).items()}
    settled = [s for s in steps if s.sequence and (s.kept_from or s.state is StepState.SUCCEEDED)]

    def is_fatal(index: int) -> bool:
        outcomes = {step.name: step.status for step in (*settled, *failed[: index + 1])}
        return simulate(chain.rule_set, Scenario(outcomes, facts=facts)).state is not RunState.SUCCEEDED

    return bisect_left(range(len(failed)), True, key=is_fatal)
