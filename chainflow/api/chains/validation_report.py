"""Define what `validate` reports, and place each kind of finding in its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

from chainflow.analysis.findings import ChainFinding, Severity, TimeBound
from chainflow.api.chains.simulate import StepAndStatus
from chainflow.api.serialize import Hidden, OmitIfEmpty
from chainflow.protocols.errors import InvalidDefinition, Position, counted
from chainflow.protocols.states import Verdict

if TYPE_CHECKING:
    from chainflow.analysis.simulation.replay import Replay
    from chainflow.needs.proof.findings import NeedFinding

_MEANINGS = {
    Verdict.PROVED: "every run ends",
    Verdict.STALLS_IF_STOPPED: "every run ends, unless an operator or a crash stops a step",
    Verdict.STALLS: "a run can get stuck",
    Verdict.UNDECIDED: "the proof ran out of time",
}


@dataclass(frozen=True)
class FindingReport:
    """Describes a finding at its place in a file, with the completions that lead to it."""

    code: str
    severity: Severity
    file: str
    line: int
    column: int
    message: str
    trace: list[StepAndStatus]
    fix: tuple[str, ...]
    position: Hidden[Position]
    # The run that shows it and, for a race, the run with the other order.
    run: Hidden["Replay | None"]
    contrast: Hidden["Replay | None"]
    # The commands that replay those runs. Only the command line can spell them.
    simulate: Sequence[str] = ()
    # For a finding about needs: the first business date that it affects, how many more, and how it comes about.
    date: "date | None" = None
    more_dates: OmitIfEmpty[int] = 0
    story: OmitIfEmpty[Sequence[str]] = ()
    # Then any one entry of `fix` cures it, and these say what each leads to.
    fix_effects: Hidden[Sequence[str]] = ()
    # `--fix` would make the first of them.
    has_safe_fix: Hidden[bool] = False
    is_about_needs: Hidden[bool] = False


class NeedsSummary(NamedTuple):
    """Says up to which date a chain's needs were unrolled, and whether every planned run up to then can start."""

    until: date
    proved: bool


@dataclass(frozen=True)
class ValidationReport:
    """Holds the verdict on one chain, and its findings."""

    name: str
    file: str
    verdict: Verdict
    findings: tuple[FindingReport, ...]
    # The rules that were just added to the file.
    added: tuple[str, ...] = ()
    # The changes that were just made to its needs.
    changed: OmitIfEmpty[tuple[str, ...]] = ()
    needs: OmitIfEmpty[NeedsSummary | None] = None
    # What proves its property `ends_within`.
    time_bound: OmitIfEmpty[TimeBound | None] = None
    profile: OmitIfEmpty[str | None] = None
    steps: Hidden[int] = 0
    rules: Hidden[int] = 0
    properties: Hidden[int] = 0
    # The chain says that stalling is intended.
    may_stall: Hidden[bool] = False
    # If it was read from Oracle scripts, the arguments that name it again.
    scripts: Hidden[tuple[str, ...]] = ()

    @property
    def meaning(self) -> str:
        """Put the verdict of a chain that could be read into words."""
        meaning = _MEANINGS[self.verdict]
        if self.may_stall and self.verdict is Verdict.STALLS:
            meaning = "a run can wait for an operator, as 'on_stall: wait' intends"
        if self.properties:
            unproved = sum(finding.code.startswith("property") for finding in self.findings)
            meaning += f"; properties proved: {self.properties - unproved} of {self.properties}"
        if errors := sum(each.is_about_needs and each.severity is Severity.ERROR for each in self.findings):
            meaning += f", but its needs have {counted(errors, 'error')}"
        return meaning

    @property
    def fix(self) -> tuple[str, ...]:
        """Return the rules that fix every stall."""
        return next((each.fix for each in self.findings if each.fix and not each.is_about_needs), ())

    def passes(self, *, strict: bool) -> bool:
        """Return whether there is no error and, if `strict`, no unintended stall after a stop either."""
        is_fragile = self.verdict is Verdict.STALLS_IF_STOPPED and not self.may_stall
        has_error = any(finding.severity is Severity.ERROR for finding in self.findings)
        return not (has_error or (strict and is_fragile))


def invalid_report(name: str, file: str, error: InvalidDefinition) -> ValidationReport:
    findings = tuple(
        finding_report(
            ChainFinding(problem.code, Severity.ERROR, problem.position.line, problem.message),
            problem.position,
        )
        for problem in error.problems
    )
    return ValidationReport(name, file, Verdict.INVALID, findings)


def finding_report(finding: ChainFinding, position: Position) -> FindingReport:
    trace = [StepAndStatus(*completion) for completion in finding.trace]
    return FindingReport(
        finding.code,
        finding.severity,
        position.file,
        position.line or 1,
        position.column,
        finding.message,
        trace=trace,
        fix=finding.fix,
        position=position,
        run=finding.run,
        contrast=finding.contrast,
    )


def need_finding_report(finding: "NeedFinding") -> FindingReport:
    position = finding.position
    return FindingReport(
        finding.code,
        finding.severity,
        position.file,
        position.line,
        position.column,
        finding.message,
        trace=[],
        fix=tuple(
            str(edit) if edit.link.position == position else f"{edit.link.position}: {edit}"
            for edit in finding.fixes
        ),
        position=position,
        run=None,
        contrast=None,
        date=next(iter(finding.dates), None),
        more_dates=len(finding.dates[1:]),
        story=finding.story,
        fix_effects=[edit.effect for edit in finding.fixes],
        has_safe_fix=finding.has_safe_fixes and bool(finding.fixes),
        is_about_needs=True,
    )
