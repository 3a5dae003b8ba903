"""Print what a rehearsal found."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from chainflow.api.chains.rehearsal_summary import summarise_rehearsal
from chainflow.cli.options import ExitCode
from chainflow.cli.render.text import (
    coloured,
    echo,
    heading,
    one_line,
    print_json,
    strip_control_codes,
    table,
)
from chainflow.protocols.errors import counted, listing
from chainflow.protocols.formats import write_duration
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.rehearsal.comparison import StepComparison
from chainflow.rehearsal.file_diff import FileChange, FileDifference
from chainflow.rehearsal.plan import StepMode
from chainflow.rehearsal.report import RehearsalReport
from chainflow.rehearsal.table_diff import RowSample, TableDifference
from chainflow.rehearsal.timing import DeadlineCheck

MOST_FAILURES, MOST_DIFFERENCES = 3, 20


def print_progress(message: str) -> None:
    with suppress(OSError):  # A reader that has gone is no reason to leave a clone behind.
        echo(strip_control_codes(message), err=True)


def print_rehearsal(report: RehearsalReport, output: str) -> ExitCode:
    """Print the report of a rehearsal, and return the command's exit code."""
    if output == "json":
        print_json(summarise_rehearsal(report))
    else:
        echo(*_steps(report), *_outputs(report), *_tables(report), *_files(report), *_held_back(report))
    if failures := list(_failures(report)):
        echo(*failures, err=True)
    echo(*_findings(report), "", *_summary(report), err=output == "json")
    if report.run.state is RunState.CHAIN_STALLED:
        return ExitCode.STALLED
    return ExitCode.OK if report.has_passed else ExitCode.FAILED


def _steps(report: RehearsalReport) -> list[str]:
    real = f"RUN {report.against.id}" if report.against else ""
    rows = (
        (
            step.path,
            step.rehearsed.record.state.value,
            _span(step.rehearsed.seconds),
            step.real and _span(step.real.seconds),
            step.forecast and _span(step.forecast.likely),
            step.peak_bytes and f"{step.peak_bytes / 2**20:,.0f} MiB",
            "" if step.repeat is None else "differs" if step.repeat else "same",
            "; ".join(filter(None, _notes(step))),
        )
        for step in report.steps
    )
    return table(("STEP", "STATE", "TOOK", real, "FORECAST", "MEMORY", "TWICE", "NOTE"), rows)


def _notes(step: StepComparison) -> Iterator[str]:
    rehearsed, baseline = step.rehearsed.record, step.real.record if step.real else None
    if step.mode is not StepMode.ITSELF and rehearsed.state is not StepState.NOT_STARTED:
        yield step.mode
    if baseline and _outcome(baseline) != _outcome(rehearsed):
        yield f"{_outcome(rehearsed)} (was {_outcome(baseline)})"
    yield ", ".join(_counters(rehearsed.counters or {}, (baseline or rehearsed).counters or {}))
    yield one_line(rehearsed.error)


def _counters(rehearsed: Mapping[str, int], baseline: Mapping[str, int]) -> Iterator[str]:
    for name in {**rehearsed, **baseline}:
        now, then = rehearsed.get(name, 0), baseline.get(name, 0)
        if now or then:
            yield f"{name} {now:,}" + (f" (was {then:,})" if now != then else "")


def _outcome(step: StepRecord) -> str:
    own = step.exit_status not in (None, "COMPLETED", step.state)
    code = f" with code {step.error_code}" if step.state is StepState.FAILED else ""
    return f"{step.exit_status if own else step.state}{code}"


def _outputs(report: RehearsalReport) -> Iterator[str]:
    lines = [
        f"{step.path}{f'.{key}' if key else ''}: {one_line(_value(real), 80)} -> {one_line(_value(rehearsed), 80)}"
        for step in report.steps
        for key, real, rehearsed in step.output_changes
    ]
    if lines and report.against:
        yield heading(f"Outputs that differ from those of run {report.against.id}:")
    yield from _first_few(lines)


def _files(report: RehearsalReport) -> Iterator[str]:
    if report.files:
        yield heading("Files, against the real ones as they stand:")
    ranked = sorted(report.files, key=lambda found: found.change is FileChange.SAME)
    yield from _first_few([f"{found.file}: {_file_difference(found)}" for found in ranked])


def _file_difference(found: FileDifference) -> str:
    size = counted(found.rehearsed_bytes or 0, "byte")
    how = "with other columns or types" if found.has_other_columns else "different"
    for unit, number in (("line", found.first_different_line), ("row", found.first_different_row)):
        how += f" from {unit} {number} on" if number else ""
    return {
        FileChange.SAME: f"the same {size if found.real_bytes == found.rehearsed_bytes else 'content'}",
        FileChange.CHANGED: f"{size} (was {found.real_bytes or 0:,}), {how}",
        FileChange.ADDED: f"new, with {size}",
        FileChange.REMOVED: "removed",
        FileChange.UNKNOWN: "cannot be read",
    }[found.change]


def _first_few(lines: list[str]) -> Iterator[str]:
    yield from (f"  {one_line(line, 500)}" for line in lines[:MOST_DIFFERENCES])
    if lines[MOST_DIFFERENCES:]:
        yield f"  and {len(lines) - MOST_DIFFERENCES:,} more, which --format json has"


def _tables(report: RehearsalReport) -> Iterator[str]:
    if report.tables:
        yield heading("Tables, against the real data as it stands:")
    for found in report.tables:
        yield f"  {one_line(f'{found.connection}.{found.table}')}: {_difference(found)}"
        for sample in sorted(found.samples, key=lambda sample: sample.change):
            yield f"    {one_line(_sample(sample, found))}"


def _difference(found: TableDifference) -> str:
    if found.rehearsed_rows is None:
        return "there is no such table" if found.real_rows is None else "dropped"
    rows = counted(found.rehearsed_rows, "row")
    if found.real_rows is None:
        return f"new, with {rows}"
    changes = ", ".join(f"{count:,} {change}" for change, count in sorted(found.counts.items()))
    return f"{rows} (was {found.real_rows:,}): {changes}" if changes else f"the same {rows}"


def _sample(sample: RowSample, found: TableDifference) -> str:
    real, rehearsed = sample.real or {}, sample.rehearsed or {}
    if sample.change != "changed":
        return f"{'+' if sample.change == 'added' else '-'} {_values(rehearsed or real)}"
    changed = (name for name in {**real, **rehearsed} if real.get(name) != rehearsed.get(name))
    moves = ", ".join(f"{name} {_value(real.get(name))} -> {_value(rehearsed.get(name))}" for name in changed)
    return f"~ {_values({name: real[name] for name in found.key})}: {moves}"


def _values(row: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_value(value)}" for name, value in row.items())


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _held_back(report: RehearsalReport) -> Iterator[str]:
    if report.held_back:
        yield heading("Notifications held back:")
    yield from (
        f"  to {one_line(message.channel)}: {one_line(message.title)}" for message in report.held_back
    )


def _failures(report: RehearsalReport) -> Iterator[str]:
    for path, lines in [entry for entry in report.log_ends.items() if entry[1]][:MOST_FAILURES]:
        yield heading(f"{one_line(path)} failed. The end of its log:")
        yield from (f"  | {strip_control_codes(line)[:500]}" for line in lines)


def _findings(report: RehearsalReport) -> Iterator[str]:
    if report.not_idempotent:
        yield heading("Not idempotent:")
    for step in report.not_idempotent:
        yield "  " + one_line(f"{step.path}: the second time, {listing(step.repeat or [])}", 500)
    if report.too_slow:
        yield heading("Too slow:")
    for step in report.too_slow:
        facts = [f"{one_line(step.path)} took {_span(step.rehearsed.seconds)}"]
        if step.slowdown and report.against:
            facts.append(f"{step.slowdown:.1f} times as long as in run {report.against.id}")
        if step.forecast and not step.fits_forecast:
            facts.append(f"where the forecast allows {_span(step.forecast.high)}")
        yield "  " + ", ".join(facts)
    if report.missed_deadlines:
        yield heading("Too slow for a deadline:")
    yield from (f"  {_deadline(check)}" for check in report.missed_deadlines)
    if report.missing_tables:
        yield heading("Not compared, since `rehearsal.compare` names no such table:")
    yield from _first_few(
        [f"{each.connection}.{each.table}. {each.advice}" for each in report.missing_tables]
    )


def _deadline(check: DeadlineCheck) -> str:
    done, allowed = (
        write_duration(timedelta(seconds=each)) for each in (check.seconds, check.allowed_seconds)
    )
    subject = f"{one_line(check.step)} would be done" if check.step else "The run would end"
    return f"{subject} {done} after the planned time, and its deadline allows {allowed}."


def _summary(report: RehearsalReport) -> Iterator[str]:
    run, real = report.run, report.against
    code = f" with code {run.error_code}" if run.state is RunState.FAILED else ""
    reason = "." if run.state is RunState.SUCCEEDED else f": {one_line(run.reason, 500)}"
    yield f"The rehearsal of {one_line(run.chain_name)} {coloured(run.state.removeprefix('CHAIN_'))}{code}{reason}"
    if real is None:
        yield "No real run has succeeded yet, so there is none to compare with."
    else:
        others = [f"{name}={value}" for name, value in real.params.items() if run.params.get(name) != value]
        had = f" with {one_line(', '.join(others))}. For the same parameters, add --against {real.id}"
        yield f"It is compared with run {real.id}, which {real.state}{had if others else '.'}"
    if report.missed_deadlines:
        yield f"At this pace, a real run would miss {counted(len(report.missed_deadlines), 'deadline')}."
    elif report.deadlines:
        yield _deadline(min(report.deadlines, key=lambda check: check.allowed_seconds - check.seconds))
    if report.fits_forecast and not (report.missed_deadlines or report.too_slow):
        yield "The timing fits the forecast."
    if differing := _differing(report):
        yield f"Different from the real ones: {', '.join(differing)}."
    repeated = sum(step.repeat is not None for step in report.steps)
    if repeated and not report.not_idempotent:
        yield f"{counted(repeated, 'step')} ran twice, and the second time changed nothing."
    if report.kept_in:
        yield f"The copy and its logs are in {report.kept_in}"
    elif report.log_ends:
        yield "If a step missed a file or a connection, list it under `rehearsal`. To look at the copy, add --keep"


def _differing(report: RehearsalReport) -> list[str]:
    counts = {
        "output": sum(bool(step.output_changes) for step in report.steps),
        "table": sum(bool(each.counts) or each.real_rows != each.rehearsed_rows for each in report.tables),
        "file": sum(each.change not in (FileChange.SAME, FileChange.UNKNOWN) for each in report.files),
    }
    return [counted(count, noun) for noun, count in counts.items() if count]


def _span(seconds: float | None) -> str:
    return write_duration(timedelta(seconds=seconds)) if seconds else ""
