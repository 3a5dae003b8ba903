"""What a start or a restart would do, step by step."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from chainflow.api.text import one_line
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.identity import describe
from chainflow.engine.launch.open import Opening
from chainflow.engine.restart.plan import Fate, Plan
from chainflow.protocols.states import StepState


def headline(opening: Opening) -> str:
    name = one_line(describe(opening.launch.chain.name, opening.identity.values))
    if opening.earlier:
        return f"This would restart run {opening.earlier.run_id} of {name}."
    return f"This would run {name} from nothing."


def rows(opening: Opening) -> list[tuple[str, str, str]]:
    """Each step, its fate, and why."""
    found = list(_rows(opening.launch.chain, opening.plan))
    earlier = opening.earlier.steps if opening.earlier else ()
    parts = Counter(step.part_of for step in earlier)
    done = Counter(step.part_of for step in earlier if step.state is StepState.SUCCEEDED)
    resuming = {step for step, entry in opening.plan.entries.items() if entry.resumes and parts[step]}
    return [
        (
            step,
            fate,
            why + (f"; keeps {done[step]:,} of its {parts[step]:,} parts" if step in resuming else ""),
        )
        for step, fate, why in found
    ]


def as_json(opening: Opening) -> dict[str, Any]:
    return {
        "chain": opening.launch.chain.name,
        "instance": opening.instance and opening.instance.id,
        "restart_of": opening.earlier and opening.earlier.run_id,
        "steps": [dict(zip(("step", "plan", "reason"), row, strict=True)) for row in rows(opening)],
        "refusals": opening.objections,
    }


def _rows(chain: Chain, plan: Plan, path: str = "") -> Iterator[tuple[str, str, str]]:
    for step in chain.steps:
        if entry := plan.entries.get(step):
            resumes = entry.resumes and plan.records[step].context and step not in chain.children
            sequel = "; runs again if a rule starts it" if entry.fate is Fate.FORGOTTEN else ""
            yield (
                path + step,
                entry.fate,
                entry.reason + ("; goes on from its saved context" if resumes else sequel),
            )
        else:
            yield path + step, "pending", "runs if a rule starts it"
        if step in plan.nested and plan.nested[step].entries:
            yield from _rows(chain.children[step], plan.nested[step], f"{path}{step}.")
