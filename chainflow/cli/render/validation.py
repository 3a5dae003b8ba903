"""Print the findings of `validate`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.analysis.simulation.simulator import simulate_arguments
from chainflow.api.chains.validate import ValidationReport
from chainflow.cli.options import ExitCode, command_line, folder
from chainflow.cli.render.text import coloured, echo, one_line, print_json, strip_control_codes
from chainflow.protocols.errors import Position, counted
from chainflow.protocols.states import StepState, Verdict

_MOST_SUCCESSES_IN_A_ROW = 4
_MOST_RULES_SHOWN = 6
_LONGEST_RULE_SHOWN = 600


def print_reports(results: Iterable[ValidationReport], output: str) -> list[ValidationReport]:
    """Print each report as soon as it is ready, or all of them at the end as JSON, and return them."""
    done: list[ValidationReport] = []
    for result in results:
        done.append(result)
        if output != "json":
            echo(*(_annotations if output == "github" else _lines)(result))
    if output == "json":
        print_json({"chains": [_as_json(result) for result in done]})
    elif len(done) > 1:
        tally = Counter(result.verdict for result in done)
        total = counted(len(done), "file" if len({result.file for result in done}) == len(done) else "chain")
        echo(f"\n{total}: " + ", ".join(f"{tally[v]} {v}" for v in Verdict if tally[v]))
    return done


def exit_code(results: list[ValidationReport], *, strict: bool) -> ExitCode:
    if any(result.verdict is Verdict.INVALID for result in results):
        return ExitCode.BAD_INPUT
    errors = any(finding.severity is Severity.ERROR for result in results for finding, _ in result.findings)
    fragile = any(result.verdict is Verdict.STALLS_IF_STOPPED and not result.may_stall for result in results)
    return ExitCode.FAILED if errors or (strict and fragile) else ExitCode.OK


def _lines(result: ValidationReport) -> Iterator[str]:
    if result.added:
        yield f"{result.file}: added {counted(len(result.added), 'rule')}:"
        yield from _rules(result.added)
    last_stall = next((finding for finding, _ in reversed(result.findings) if finding.fix), None)
    for finding, position in result.findings:
        code = "" if finding.code == "invalid" else f" [{finding.code}]"
        yield f"{position}: {coloured(finding.severity)}: {strip_control_codes(finding.message)}{code}"
        yield from position.excerpt()
        yield from _evidence(finding, result)
        yield ""
        if finding is last_stall:
            yield from _fix_advice(result)
    yield _summary(result)


def _evidence(finding: ChainFinding, result: ValidationReport) -> Iterator[str]:
    for title, run in (("The run that leads there:", finding.run), ("The other order:", finding.contrast)):
        if run:
            yield from [f"  {title}", *(f"    {line}" for line in _trace(run.trace))] if run.trace else []
            yield f"  Replay it: {strip_control_codes(_simulate_command(run, result))}"


def _fix_advice(result: ValidationReport) -> Iterator[str]:
    yield "With these rules added, every run ends. That is proved, and no run that succeeds now is changed."
    if result.scripts:
        yield from (f"    {strip_control_codes(call)}" for call in result.fix)
    else:
        yield from _rules(result.fix)
        yield f"To add them: {command_line('validate', '--fix', _path(result.file))}"
        yield "Or, outside Oracle, let the healthy branches finish first, with: OTHERWISE -> END 1"
    yield ""


def _rules(rules: Sequence[str]) -> Iterator[str]:
    for rule in rules[:_MOST_RULES_SHOWN]:
        is_long = len(rule) > _LONGEST_RULE_SHOWN
        yield f"    {strip_control_codes(f'{rule[: _LONGEST_RULE_SHOWN // 4]} ... {rule[-40:]}' if is_long else rule)}"
    if len(rules) > _MOST_RULES_SHOWN:
        yield f"    ... and {len(rules) - _MOST_RULES_SHOWN:,} more"


def _summary(result: ValidationReport) -> str:
    if result.verdict is Verdict.INVALID:
        return f"{result.name}: {coloured(result.verdict)}: {counted(len(result.findings), 'problem')}"
    if not result.steps:
        return f"{result.name}: {coloured(result.verdict)}: its steps and rules cannot all be known from the text"
    size = f"{counted(result.steps, 'step')}, {counted(result.rules, 'rule')}"
    return f"{result.name}: {coloured(result.verdict)}: {result.meaning} ({size})"


def _annotations(result: ValidationReport) -> Iterator[str]:
    """Yield the findings as GitHub's workflow commands."""
    for finding, position in result.findings:
        replay = [f"Replay it: {_simulate_command(finding.run, result)}"] if finding.run else []
        fix = ["To fix it, add:", *_rules(finding.fix)] if finding.fix else []
        place = {"file": _path(position.file), "line": position.line or 1, "col": position.column}
        keys = ",".join(f"{k}={_escaped(str(v), ':,')}" for k, v in (place | {"title": finding.code}).items())
        level = "notice" if finding.severity is Severity.NOTE else finding.severity
        yield f"::{level} {keys}::" + _escaped(
            "\n".join([strip_control_codes(finding.message), *replay, *fix])
        )
    # The runner obeys any line that begins with two colons, as a chain's name may.
    yield f"chain {one_line(_summary(result), 1000)}"


def _escaped(text: str, further: str = "") -> str:
    return text.translate({ord(character): f"%{ord(character):02X}" for character in f"%\r\n{further}"})


def _simulate_command(run: Replay, result: ValidationReport) -> str:
    return command_line("simulate", *(result.scripts or [_path(result.file)]), *simulate_arguments(run))


def _path(label: str) -> str:
    """Turn a path from the workspace into one from the current folder, where a command or a CI runner looks."""
    path = folder().root / label
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _trace(trace: tuple[Completion, ...]) -> Iterator[str]:
    """Yield a line for each completion, but only one for a long stretch of plain successes."""

    def is_plain(numbered: tuple[int, Completion]) -> bool:
        return (
            numbered[1].status.exit_status == "COMPLETED" and numbered[1].status.state is StepState.SUCCEEDED
        )

    for plain, group in groupby(enumerate(trace, 1), key=is_plain):
        stretch = list(group)
        if plain and len(stretch) > _MOST_SUCCESSES_IN_A_ROW:
            (first, start), (last, end) = stretch[0], stretch[-1]
            yield f"{first}-{last}. {len(stretch):,} steps SUCCEEDED, from {start.step} to {end.step}"
            continue
        for number, (step, (state, code, exit_status)) in stretch:
            detail = f" with code {code}" if state is StepState.FAILED else ""
            detail += (
                "" if exit_status in (None, "COMPLETED", state.value) else f", exit status '{exit_status}'"
            )
            yield f"{number}. {step} {coloured(state)}{detail}"


def _as_json(result: ValidationReport) -> dict[str, Any]:
    findings = [_finding_as_json(finding, position, result) for finding, position in result.findings]
    return {
        "name": result.name,
        "file": result.file,
        "verdict": result.verdict,
        "findings": findings,
        "added": result.added,
    }


def _finding_as_json(finding: ChainFinding, position: Position, result: ValidationReport) -> dict[str, Any]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "file": position.file,
        "line": position.line or 1,
        "column": position.column,
        "message": finding.message,
        "trace": [{"step": step, **status._asdict()} for step, status in finding.trace],
        "fix": list(finding.fix),
        "simulate": [_simulate_command(run, result) for run in (finding.run, finding.contrast) if run],
    }
