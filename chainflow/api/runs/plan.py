"""What a start or a restart would do, step by step."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from chainflow.api.text import one_line
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.identity import describe
from chainflow.engine.launch.open import PreparedRun
from chainflow.engine.restart.plan import Disposition, RestartPlan
from chainflow.protocols.states import StepState


def headline(opening: PreparedRun) -> str:
    name = one_line(describe(opening.request.chain.name, opening.identity.values))
    if opening.previous:
        return f"This would restart run {opening.previous.run_id} of {name}."
    return f"This would run {name} from nothing."


def rows(opening: PreparedRun) -> list[tuple[str, str, str]]:
    """Each step, its fate, and why."""
    found = list(_rows(opening.request.chain, opening.plan))
    earlier = opening.previous.steps if opening.previous else ()
    parts = Counter(step.part_of for step in earlier)
    done = Counter(step.part_of for step in earlier if step.state is StepState.SUCCEEDED)
    resuming = {step for step, entry in opening.plan.steps.items() if entry.resumes and parts[step]}
    return [
        (
            step,
            fate,
            why + (f"; keeps {done[step]:,} of its {parts[step]:,} parts" if step in resuming else ""),
        )
        for step, fate, why in found
    ]


def as_json(opening: PreparedRun) -> dict[str, Any]:
    return {
        "chain": opening.request.chain.name,
        "instance": opening.instance and opening.instance.id,
        "restart_of": opening.previous and opening.previous.run_id,
        "steps": [dict(zip(("step", "plan", "reason"), row, strict=True)) for row in rows(opening)],
        "refusals": opening.refusal_reasons,
    }


def _rows(chain: Chain, plan: RestartPlan, path: str = "") -> Iterator[tuple[str, str, str]]:
    for step in chain.steps:
        if entry := plan.steps.get(step):
            resumes = entry.resumes and plan.records[step].context and step not in chain.children
            sequel = "; runs again if a rule starts it" if entry.disposition is Disposition.FORGOTTEN else ""
            yield (
                path + step,
                entry.disposition,
                entry.reason + ("; goes on from its saved context" if resumes else sequel),
            )
        else:
            yield path + step, "pending", "runs if a rule starts it"
        if step in plan.nested and plan.nested[step].steps:
            yield from _rows(chain.children[step], plan.nested[step], f"{path}{step}.")
