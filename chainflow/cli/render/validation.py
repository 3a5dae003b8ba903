"""Print the findings of `validate`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from chainflow.analysis.findings import Severity
from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.analysis.simulation.simulator import simulate_arguments
from chainflow.api.chains.validation_report import FindingReport, ValidationReport
from chainflow.cli.options import ExitCode, api_context, command_line
from chainflow.cli.render.text import coloured, echo, one_line, print_json, strip_control_codes
from chainflow.protocols.errors import counted, listing
from chainflow.protocols.formats import write_exact_duration
from chainflow.protocols.states import StepState, Verdict

_MOST_SUCCESSES_IN_A_ROW = 4
_MOST_RULES_SHOWN = 6
_MOST_NOTES_SHOWN = 10
_LONGEST_RULE_SHOWN = 600


def print_reports(
    reports: Iterable[ValidationReport], output: str, notes: Sequence[FindingReport] = ()
) -> list[ValidationReport]:
    """Print each report as soon as it is ready, or all of them at the end as JSON, and return them."""
    done: list[ValidationReport] = []
    if notes and output != "json":
        echo(*((_annotation(note) for note in notes) if output == "github" else _note_lines(notes)))
    for report in reports:
        done.append(report)
        if output != "json":
            echo(*(_annotations if output == "github" else _lines)(report))
    if output == "json":
        print_json(
            {"chains": [_with_commands(report) for report in done]} | ({"notes": notes} if notes else {})
        )
        return done
    if len(done) > 1:
        tally = Counter(report.verdict for report in done)
        total = counted(len(done), "file" if len({report.file for report in done}) == len(done) else "chain")
        echo(f"\n{total}: " + ", ".join(f"{tally[v]} {v}" for v in Verdict if tally[v]))
    if needs := _needs_summary(done):
        echo(needs)
    return done


def exit_code(reports: list[ValidationReport], *, strict: bool) -> ExitCode:
    if any(report.verdict is Verdict.INVALID for report in reports):
        return ExitCode.BAD_INPUT
    return ExitCode.OK if all(report.passes(strict=strict) for report in reports) else ExitCode.FAILED


def _note_lines(notes: Sequence[FindingReport]) -> Iterator[str]:
    for note in notes[:_MOST_NOTES_SHOWN]:
        yield (
            strip_control_codes(f"{note.file}: ") + f"{coloured(note.severity)}: {note.message} [{note.code}]"
        )
    if rest := notes[_MOST_NOTES_SHOWN:]:
        yield f"The same goes for {strip_control_codes(listing([note.file for note in rest]))}."
    yield ""


def _lines(report: ValidationReport) -> Iterator[str]:
    if report.added:
        yield f"{report.file}: added {counted(len(report.added), 'rule')}:"
        yield from _rules(report.added)
    yield from (f"{report.file}: {strip_control_codes(change)}" for change in report.changed)
    stalls = [finding for finding in report.findings if finding.fix and not finding.is_about_needs]
    for finding in report.findings:
        code = "" if finding.code == "invalid" else f" [{finding.code}]"
        yield f"{finding.position}: {coloured(finding.severity)}: {strip_control_codes(finding.message)}{code}"
        yield from finding.position.excerpt()
        yield from _evidence(finding, report)
        yield from (f"  {line}" for line in _need_lines(finding, report.profile))
        yield ""
        if stalls and finding is stalls[-1]:
            yield from _fix_advice(report)
    yield _summary(report)
    yield from _time_bound(report)


def _time_bound(report: ValidationReport) -> Iterator[str]:
    if bound := report.time_bound:
        yield f"  A run ends at most {write_exact_duration(bound.at_most)} after its start, assuming that:"
        yield from (f"    - {assumption}" for assumption in bound.assumes)


def _evidence(finding: FindingReport, report: ValidationReport) -> Iterator[str]:
    for title, run in (("The run that leads there:", finding.run), ("The other order:", finding.contrast)):
        if run:
            yield from [f"  {title}", *(f"    {line}" for line in _trace(run.trace))] if run.trace else []
            yield f"  Replay it: {strip_control_codes(_simulate_command(run, report))}"


def _need_lines(finding: FindingReport, profile: str | None) -> Iterator[str]:
    """Yield the story of a finding about needs, and its fixes."""
    yield from map(strip_control_codes, finding.story)
    if finding.is_about_needs and finding.fix:
        which = "Each of these" if finding.fix[1:] else "This"
        yield f"{which} cures every date, and leads to no other error. That is proved."
        width = max(map(len, finding.fix))
        for edit, effect in zip(finding.fix, finding.fix_effects, strict=True):
            yield strip_control_codes(f"  {edit:<{width}}   # {effect}")
    if finding.has_safe_fix:
        command = command_line("validate", "--fix", _path(finding.file), profile=profile)
        yield f"To set {'the first' if finding.fix[1:] else 'it'}: {strip_control_codes(command)}"


def _needs_summary(reports: Sequence[ValidationReport]) -> str | None:
    if not (summaries := [report.needs for report in reports if report.needs]):
        return None
    until, findings = summaries[0].until, [each for report in reports for each in report.findings]
    if errors := sum(each.is_about_needs and each.severity is Severity.ERROR for each in findings):
        return f"Needs: {counted(errors, 'error')} in the planned runs up to {until}."
    if all(each.proved for each in summaries) and all(
        each.verdict is not Verdict.INVALID for each in reports
    ):
        return f"Needs: every planned run up to {until} can start."
    return f"Needs: no error up to {until}, but not every run is proved to start."


def _fix_advice(report: ValidationReport) -> Iterator[str]:
    yield "With these rules added, every run ends. That is proved, and no run that succeeds now is changed."
    if report.scripts:
        yield from (f"    {strip_control_codes(call)}" for call in report.fix)
    else:
        yield from _rules(report.fix)
        yield f"To add them: {command_line('validate', '--fix', _path(report.file), profile=report.profile)}"
        if not report.fix[-1].startswith("OTHERWISE"):
            yield "Or, outside Oracle, let the healthy branches finish first, with: OTHERWISE -> END 1"
    yield ""


def _rules(rules: Sequence[str]) -> Iterator[str]:
    for rule in rules[:_MOST_RULES_SHOWN]:
        is_long = len(rule) > _LONGEST_RULE_SHOWN
        yield f"    {strip_control_codes(f'{rule[: _LONGEST_RULE_SHOWN // 4]} ... {rule[-40:]}' if is_long else rule)}"
    if len(rules) > _MOST_RULES_SHOWN:
        yield f"    ... and {len(rules) - _MOST_RULES_SHOWN:,} more"


def _summary(report: ValidationReport) -> str:
    if report.profile:
        report = replace(report, name=f"{report.name} [{report.profile}]")
    if report.verdict is Verdict.INVALID:
        return f"{report.name}: {coloured(report.verdict)}: {counted(len(report.findings), 'problem')}"
    if not report.steps:
        return f"{report.name}: {coloured(report.verdict)}: its steps and rules cannot all be known from the text"
    size = f"{counted(report.steps, 'step')}, {counted(report.rules, 'rule')}"
    is_intended = report.may_stall and report.verdict in (Verdict.STALLS, Verdict.STALLS_IF_STOPPED)
    return f"{report.name}: {report.verdict if is_intended else coloured(report.verdict)}: {report.meaning} ({size})"


def _annotations(report: ValidationReport) -> Iterator[str]:
    """Yield the findings as GitHub's workflow commands."""
    for finding in report.findings:
        replay = [f"Replay it: {_simulate_command(finding.run, report)}"] if finding.run else []
        fix = ["To fix it, add:", *_rules(finding.fix)] if finding.fix else []
        fix = list(_need_lines(finding, report.profile)) if finding.is_about_needs else fix
        yield _annotation(finding, *replay, *fix)
    # The runner obeys any line that begins with two colons, as a chain's name may.
    yield f"chain {one_line(_summary(report), 1000)}"
    yield from _time_bound(report)


def _annotation(finding: FindingReport, *further_lines: str) -> str:
    place = {
        "file": _path(finding.position.file),
        "line": finding.position.line or 1,
        "col": finding.position.column,
    }
    keys = ",".join(f"{k}={_escaped(str(v), ':,')}" for k, v in (place | {"title": finding.code}).items())
    level = "notice" if finding.severity is Severity.NOTE else finding.severity
    return f"::{level} {keys}::" + _escaped("\n".join([strip_control_codes(finding.message), *further_lines]))


def _escaped(text: str, further: str = "") -> str:
    return text.translate({ord(character): f"%{ord(character):02X}" for character in f"%\r\n{further}"})


def _with_commands(report: ValidationReport) -> ValidationReport:
    """Give each finding the commands that replay it."""
    findings = (
        replace(each, simulate=[_simulate_command(run, report) for run in (each.run, each.contrast) if run])
        for each in report.findings
    )
    return replace(report, findings=tuple(findings))


def _simulate_command(run: Replay, report: ValidationReport) -> str:
    return command_line(
        "simulate",
        *(report.scripts or [_path(report.file)]),
        *simulate_arguments(run),
        profile=report.profile,
    )


def _path(label: str) -> str:
    """Turn a path from the workspace into one from the current folder, where a command or a CI runner looks."""
    path = api_context().folder.root / label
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
