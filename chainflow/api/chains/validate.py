"""Check chain files. This needs no store and runs no user code."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.validate import analyse_chain
from chainflow.api.chains.fix import add_rules
from chainflow.api.chains.simulate import StepAndStatus
from chainflow.api.context import Context
from chainflow.api.serialize import Hidden, copy_as
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.budget import Budgets, countdown
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, InvalidDefinition, Position
from chainflow.protocols.states import Verdict
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder, chain_files_in
from chainflow.workspace.scripts import read_scripts, scripts_at

if TYPE_CHECKING:
    from chainflow.analysis.simulation.replay import Replay
    from chainflow.oracle.importer import ImportedChain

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


@dataclass(frozen=True)
class ValidationReport:
    """Holds the verdict on one chain, and its findings."""

    name: str
    file: str
    verdict: Verdict
    findings: tuple[FindingReport, ...]
    # The rules that were just added to the file.
    added: tuple[str, ...] = ()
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
        return meaning

    @property
    def fix(self) -> tuple[str, ...]:
        """Return the rules that fix every stall."""
        return next((finding.fix for finding in self.findings if finding.fix), ())

    def passes(self, *, strict: bool) -> bool:
        """Return whether there is no error and, if `strict`, no unintended stall after a stop either."""
        is_fragile = self.verdict is Verdict.STALLS_IF_STOPPED and not self.may_stall
        has_error = any(finding.severity is Severity.ERROR for finding in self.findings)
        return not (has_error or (strict and is_fragile))


def validate(
    context: Context,
    targets: Sequence[str],
    *,
    proof_seconds: float = Budgets().proof,
    check_seconds: float | None = None,
    fix: bool = False,
) -> Iterator[ValidationReport]:
    """Validate the files, folders or chains in `targets` or, with none, the whole workspace.

    With `fix`, rules are added to the files first. Oracle scripts are read together, and never changed.
    """
    folder, budgets = context.folder, Budgets(proof_seconds, check_seconds)
    scripts = {target: scripts_at(target) for target in targets}
    # A chain often keeps its SQL in a folder of its own name.
    scripts |= {each: [] for each in targets if Path(each).is_dir() and Workspace(folder).has_chain(each)}
    others = [target for target in targets if not scripts[target]]
    if others or not targets:
        yield from _validate_files(folder, others, budgets, fix)
    if files := [file for found in scripts.values() for file in found]:
        chains = read_scripts(folder, files).chains
        for each in chains:
            yield _validate_script(each, [*files, f"--chain={each.name}"] if chains[1:] else files, budgets)


def _validate_files(
    folder: Folder, targets: Sequence[str], budgets: Budgets, fix: bool
) -> Iterator[ValidationReport]:
    workspace = Workspace(folder)
    files = (
        [file for target in targets for file in _files_of(workspace, target)]
        if targets
        else folder.chain_files()
    )
    try:
        workspace.settings  # noqa: B018
    except InvalidDefinition as error:
        yield _invalid_report(folder.settings_file.name, folder.settings_file.name, error)
        workspace.ignore_settings()
    else:
        if not files and not targets:
            raise BadInput(folder.no_chains_advice)
    files = list(dict.fromkeys(files))
    if added := _fix_files(folder, files, budgets) if fix else {}:
        workspace = Workspace(folder)
    for file in files:
        yield replace(_validate_file(workspace, file, budgets), added=added.get(file, ()))


def _files_of(workspace: Workspace, target: str) -> list[Path]:
    path = Path(target).resolve()
    if path.name == workspace.folder.settings_file.name and path.is_file():
        return []
    if path.is_dir() and (found := chain_files_in(path / "chains" if (path / "chains").is_dir() else path)):
        return found
    return [workspace.find(target)[0]]


def _fix_files(folder: Folder, files: list[Path], budgets: Budgets) -> dict[Path, tuple[str, ...]]:
    """Add the rules that fix stalls. Nested chains come first, since their parents may then need none."""
    workspace, depths = Workspace(folder), {}
    added: dict[Path, tuple[str, ...]] = {}
    for file in files:
        with suppress(InvalidDefinition):
            depths[file] = _depth(workspace.unique_chain(file))
    for file in sorted(depths, key=depths.__getitem__):
        if depths[file] and added:
            workspace = Workspace(folder)
        if rules := _validate_file(workspace, file, Budgets(budgets.proof, checks=0)).fix:
            add_rules(file, workspace.document(file), rules)
            added[file] = rules
    return added


def _depth(chain: Chain) -> int:
    return max((1 + _depth(child) for child in set(chain.children.values())), default=0)


def _validate_file(workspace: Workspace, file: Path, budgets: Budgets) -> ValidationReport:
    try:
        chain = workspace.unique_chain(file)
        report = _analyse(chain, budgets)
    except InvalidDefinition as error:
        return _invalid_report(workspace.name_of(file), workspace.folder.label(file), error)
    return replace(report, findings=(*report.findings, *_job_findings(workspace, chain)))


def _job_findings(workspace: Workspace, chain: Chain) -> Iterator[FindingReport]:
    if not chain.spec.jobs:
        return
    from chainflow.scheduler.job_checks import job_findings

    for finding in job_findings(workspace, chain, utc_now()):
        if finding.code not in chain.spec.silence:
            yield _locate(finding, chain.document.key_position(finding.key))


def _validate_script(imported: "ImportedChain", scripts: list[str], budgets: Budgets) -> ValidationReport:
    chain = imported.chain
    if chain is None:
        error = InvalidDefinition(imported.problems or imported.unknowns)
        report = _invalid_report(imported.name, imported.file, error)
        return report if imported.problems else replace(report, verdict=Verdict.UNDECIDED)
    report = _analyse(chain, budgets)
    calls = chain.calls_for(report.fix)
    findings = [replace(finding, fix=calls) if finding.fix else finding for finding in report.findings]
    remarks = [
        _locate(ChainFinding(code, severity, place.position.line, message), place.position)
        for place, code, message, severity in imported.remarks
        if severity
    ]
    return replace(report, findings=(*remarks, *findings), scripts=tuple(scripts))


def _analyse(chain: Chain, budgets: Budgets) -> ValidationReport:
    """Analyse one chain, and place its findings in its file. Raises InvalidDefinition."""
    steps = len(chain.steps)
    is_thorough = budgets.allows_every_check(steps)
    analysis = analyse_chain(chain, countdown(budgets.proof), budgets.start_checks, is_thorough=is_thorough)
    findings = tuple(
        _locate(
            finding,
            chain.document.key_position(finding.key) if finding.key else chain.rule_position(finding.line),
        )
        for finding in analysis.findings
    )
    return ValidationReport(
        chain.name,
        chain.file,
        analysis.verdict,
        findings,
        steps=steps,
        rules=len(chain.rule_set.rules),
        properties=len(chain.spec.properties),
        may_stall=chain.spec.on_stall == "wait",
    )


def _invalid_report(name: str, file: str, error: InvalidDefinition) -> ValidationReport:
    findings = tuple(
        _locate(
            ChainFinding(problem.code, Severity.ERROR, problem.position.line, problem.message),
            problem.position,
        )
        for problem in error.problems
    )
    return ValidationReport(name, file, Verdict.INVALID, findings)


def _locate(finding: ChainFinding, position: Position) -> FindingReport:
    trace = [StepAndStatus(*completion) for completion in finding.trace]
    place = {"file": position.file, "line": position.line or 1, "column": position.column}
    return copy_as(FindingReport, finding, trace=trace, position=position, simulate=(), **place)
