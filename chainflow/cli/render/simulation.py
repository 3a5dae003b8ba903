"""What `simulate` prints."""

from collections.abc import Iterator
from typing import Any

from chainflow.analysis.simulation.replay import Completion, DelayOver, Event, FactChange, Poll
from chainflow.analysis.simulation.scenario import WORD_BY_TRUTH
from chainflow.analysis.simulation.simulator import SimulatedRun
from chainflow.cli.options import ExitCode
from chainflow.cli.render.text import coloured, echo, heading, one_line, print_json
from chainflow.protocols.errors import listing
from chainflow.protocols.states import COMPLETED, RunState, StepState, StepStatus
from chainflow.rules.decide import Decision
from chainflow.rules.explain import ConditionPart
from chainflow.rules.syntax import Rule

MOST_RULES = 20
MOST_PARTS = 5

_EXITS = {RunState.SUCCEEDED: ExitCode.OK, RunState.FAILED: ExitCode.FAILED}


def print_simulation(chain: str, result: SimulatedRun, output: str) -> ExitCode:
    if output == "json":
        print_json(_as_json(chain, result))
    else:
        echo(*_facts(result), *_trace(result), *_unmet(result), "", *_summary(chain, result))
    return _EXITS.get(result.state, ExitCode.STALLED)


def _facts(result: SimulatedRun) -> Iterator[str]:
    for number, (fact, truth) in enumerate(result.facts.items(), 1):
        yield f"fact{number} is {WORD_BY_TRUTH[truth]}: {one_line(str(fact))}"
    if result.facts:
        yield ""


def _trace(result: SimulatedRun) -> Iterator[str]:
    width = len(str(len(result.timeline) - 1))
    for number, (event, decision) in enumerate(result.timeline):
        yield f"{number:>{width}}. " + " ".join(map(coloured, one_line(_describe_event(event)).split(" ")))
        for rule, steps in _fired_rules(decision).items():
            is_partial = steps and len(steps) < len(getattr(rule.action, "steps", ()))
            only = f"  (only {listing(steps)})" if is_partial else ""
            yield f"{'':>{width}}    line {rule.line}: {one_line(str(rule))}{only}"


def _describe_event(event: Event | None) -> str:
    match event:
        case Completion(step, status):
            return _status(step, status)
        case DelayOver(step):
            return f"{step} has waited out its delay"
        case FactChange(fact, truth):
            return f"{fact} turns {WORD_BY_TRUTH[truth]}"
        case Poll():
            return "the evaluation interval passes"
    return "the run begins"


def _status(step: str, status: StepStatus) -> str:
    state, code, exit_status = status
    if state not in COMPLETED:
        return f"{step} is {state}"
    reported = "" if exit_status in ("COMPLETED", state.value) else f" ({exit_status})"
    return f"{step} {state}" + (f" with code {code}" if state is StepState.FAILED else "") + reported


def _fired_rules(decision: Decision) -> dict[Rule, list[str]]:
    """Each rule that had an effect, and on which steps."""
    fired: dict[Rule, list[str]] = {decision.end.rule: []} if decision.end else {}
    for step, rule in (*decision.stops, *(start[:2] for start in decision.starts)):
        fired.setdefault(rule, []).append(step)
    return dict(sorted(fired.items(), key=lambda pair: pair[0].line))


def _unmet(result: SimulatedRun) -> Iterator[str]:
    if result.unmet:
        yield heading("Rules that have not fired:")
    for rule, parts in result.unmet[:MOST_RULES]:
        yield f"  line {rule.line}: {one_line(str(rule))}"
        for part in parts[:MOST_PARTS]:
            actual = _actual(part, result)
            yield f"    needs {one_line(str(part.wanted))}" + (f", but {one_line(actual)}" if actual else "")
        if len(parts) > MOST_PARTS:
            yield f"    and {len(parts) - MOST_PARTS:,} more"
    if len(result.unmet) > MOST_RULES:
        yield f"  and {len(result.unmet) - MOST_RULES:,} more, which --format json lists"


def _actual(part: ConditionPart, result: SimulatedRun) -> str | None:
    return part.step and _status(part.step, result.steps[part.step])


def _summary(chain: str, result: SimulatedRun) -> Iterator[str]:
    if result.state is RunState.RUNNING:
        yield f"{chain} would wait, reading its outside facts at each interval. To change one: --fact"
    else:
        code = f" with code {result.error_code}" if result.state is RunState.FAILED else ""
        yield f"{chain} would be {coloured(result.state)}{code}"
    unstarted = [step for step, status in result.steps.items() if status.state is StepState.NOT_STARTED]
    for what, steps in (("cut off by END", result.cut_off), ("never started", unstarted)):
        if steps:
            yield f"  {what}: {listing(steps, most=12)}"


def _as_json(chain: str, result: SimulatedRun) -> dict[str, Any]:
    return {
        "chain": chain,
        "state": result.state,
        "error_code": result.error_code,
        "steps": [{"step": step, **status._asdict()} for step, status in result.steps.items()],
        "cut_off": result.cut_off,
        "facts": [{"fact": str(fact), "truth": truth} for fact, truth in result.facts.items()],
        "moments": [
            {
                "event": _describe_event(event),
                "step": getattr(event, "step", None),
                "fired": [
                    {"line": r.line, "rule": str(r), "steps": steps}
                    for r, steps in _fired_rules(decision).items()
                ],
            }
            for event, decision in result.timeline
        ],
        "unmet": [
            {
                "line": rule.line,
                "rule": str(rule),
                "parts": [{"wanted": str(part.wanted), "actual": _actual(part, result)} for part in parts],
            }
            for rule, parts in result.unmet
        ],
    }
