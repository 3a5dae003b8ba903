"""Print a simulation."""

from collections.abc import Iterator

from chainflow.analysis.simulation.scenario import WORD_BY_TRUTH
from chainflow.api.chains.simulate import SimulationReport
from chainflow.cli.options import ExitCode
from chainflow.cli.render.text import coloured, heading, one_line, print_output, unmet_rule_lines
from chainflow.protocols.errors import listing
from chainflow.protocols.states import RunState, StepState

_EXITS = {RunState.SUCCEEDED: ExitCode.OK, RunState.FAILED: ExitCode.FAILED}


def print_simulation(report: SimulationReport, output: str) -> ExitCode:
    """Print a simulation, and return the exit code that such a run would have."""
    unmet = [heading("Rules that have not fired:"), *unmet_rule_lines(report.unmet)] if report.unmet else []
    print_output(output, report, *_facts(report), *_trace(report), *unmet, "", *_summary(report))
    return _EXITS.get(report.state, ExitCode.STALLED)


def _facts(report: SimulationReport) -> Iterator[str]:
    for number, (fact, truth) in enumerate(report.facts, 1):
        yield f"fact{number} is {WORD_BY_TRUTH[truth]}: {one_line(fact)}"
    if report.facts:
        yield ""


def _trace(report: SimulationReport) -> Iterator[str]:
    width = len(str(len(report.moments) - 1))
    for number, moment in enumerate(report.moments):
        yield f"{number:>{width}}. " + " ".join(map(coloured, one_line(moment.event).split(" ")))
        for fired in moment.fired:
            only = f"  (only {listing(fired.steps)})" if fired.is_partial else ""
            yield f"{'':>{width}}    line {fired.line}: {one_line(fired.rule)}{only}"


def _summary(report: SimulationReport) -> Iterator[str]:
    if report.state is RunState.RUNNING:
        yield f"{report.chain} would wait, reading its outside facts at each interval. To change one: --fact"
    else:
        code = f" with code {report.error_code}" if report.state is RunState.FAILED else ""
        yield f"{report.chain} would be {coloured(report.state)}{code}"
    unstarted = [step for step, status in report.steps if status.state is StepState.NOT_STARTED]
    for what, steps in (("cut off by END", report.cut_off), ("never started", unstarted)):
        if steps:
            yield f"  {what}: {listing(steps, most=12)}"
