"""Check chain files. This needs no store and runs no user code."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from chainflow.analysis.checks.literals import literal_references
from chainflow.analysis.checks.totals import identifying_totals
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.validate import analyse_chain
from chainflow.api.chains.fix import add_rules
from chainflow.api.chains.missing_approvers import missing_approvers
from chainflow.api.chains.missing_code import missing_code
from chainflow.api.chains.missing_extras import missing_extras
from chainflow.api.chains.validation_report import (
    FindingReport,
    NeedsSummary,
    ValidationReport,
    finding_report,
    invalid_report,
    need_finding_report,
)
from chainflow.api.context import Context
from chainflow.api.selection import EVERY_CHAIN, Selection
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.budget import Budgets, countdown
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, InvalidDefinition
from chainflow.protocols.states import Verdict
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder, chain_files_in
from chainflow.workspace.scripts import read_scripts, scripts_at

if TYPE_CHECKING:
    from chainflow.needs.proof.horizon import Horizon
    from chainflow.needs.proof.prove import NeedsProof
    from chainflow.oracle.importer import ImportedChain


def validate(
    context: Context,
    targets: Sequence[str],
    *,
    proof_seconds: float = Budgets().proof,
    check_seconds: float | None = None,
    fix: bool = False,
    horizon: str | None = None,
    all_profiles: bool = False,
    selection: Selection = EVERY_CHAIN,
) -> Iterator[ValidationReport]:
    """Validate the files, folders or chains in `targets` or, with none, the whole workspace.

    With `fix`, the files are mended first. Oracle scripts are read together, and never changed. `horizon` says how
    far ahead needs are proved. With `all_profiles`, each chain file is checked under each profile in turn.
    """
    folder, budgets = context.folder, Budgets(proof_seconds, check_seconds)
    scripts = {target: scripts_at(target) for target in targets}
    # A chain often keeps its SQL in a folder of its own name.
    scripts |= {each: [] for each in targets if Path(each).is_dir() and Workspace(folder).has_chain(each)}
    others = [target for target in targets if not scripts[target]]
    if others or not targets:
        for profile in (all_profiles and folder.layout.profiles) or [folder.profile]:
            reports = _validate_files(
                replace(folder, profile=profile), others, budgets, fix, horizon, selection
            )
            yield from (replace(report, profile=profile) for report in reports)
    if files := [file for found in scripts.values() for file in found]:
        chains = read_scripts(folder, files).chains
        for each in chains:
            yield _validate_script(each, [*files, f"--chain={each.name}"] if chains[1:] else files, budgets)


def _validate_files(
    folder: Folder,
    targets: Sequence[str],
    budgets: Budgets,
    fix: bool,
    horizon_text: str | None,
    selection: Selection,
) -> Iterator[ValidationReport]:
    workspace = Workspace(folder)
    files = (
        [file for target in targets for file in _files_of(workspace, target)]
        if targets
        else workspace.chain_files
    )
    try:
        workspace.settings  # noqa: B018
    except InvalidDefinition as error:
        yield invalid_report(folder.settings_file.name, folder.settings_file.name, error)
        if folder.layout.shapes_chains:
            return  # Without their vars and defaults, sound chains would seem to have mistakes.
        workspace.ignore_settings()
    else:
        if not files and not targets:
            raise BadInput(folder.no_chains_advice)
    files = list(dict.fromkeys(files))
    if selection:
        files = _selected(workspace, files, selection)
    horizon = None if horizon_text is None else _read_horizon(workspace, horizon_text)
    changed = _fix_needs(workspace, files, horizon) if fix else {}
    added = _fix_files(folder, files, budgets) if fix else {}
    if added or changed:
        workspace = Workspace(folder)
    for file, report in zip(files, validate_in(workspace, files, budgets, horizon), strict=True):
        yield replace(report, added=added.get(file, ()), changed=changed.get(file, ()))


def validate_in(
    workspace: Workspace, files: list[Path], budgets: Budgets, horizon: "Horizon | None" = None
) -> Iterator[ValidationReport]:
    """Validate each of these chain files under the settings that the workspace has been given."""
    loaded = {file: _load(workspace, file) for file in files}
    proof = _prove_needs(workspace, loaded, horizon)
    for file, chain in loaded.items():
        report = _validate_loaded(workspace, file, chain, budgets)
        if proof and isinstance(chain, Chain) and chain.spec.needs:
            findings = (*report.findings, *map(need_finding_report, proof.findings.get(chain, ())))
            report = replace(
                report, findings=findings, needs=NeedsSummary(proof.until, chain in proof.proved)
            )
        yield report


def _selected(workspace: Workspace, files: list[Path], selection: Selection) -> list[Path]:
    """Return the files that are selected, and those too broken to tell, which could be anybody's."""
    known = {file: about for file in files if (about := workspace.attribution_of(file))}
    try:
        chosen = selection.among(known)
    except BadInput:
        if len(known) == len(files):
            raise
        chosen = set()
    return [file for file in files if file in chosen or file not in known]


def _load(workspace: Workspace, file: Path) -> Chain | InvalidDefinition:
    try:
        return workspace.unique_chain(file)
    except InvalidDefinition as error:
        return error


def _read_horizon(workspace: Workspace, text: str | None) -> "Horizon":
    from chainflow.needs.proof.horizon import read_horizon

    return read_horizon(text, utc_now().astimezone(workspace.zone()))


def _prove_needs(
    workspace: Workspace, loaded: Mapping[Path, Chain | InvalidDefinition], horizon: "Horizon | None"
) -> "NeedsProof | None":
    """Return None if there is nothing to prove."""
    chains = [each for each in loaded.values() if isinstance(each, Chain)]
    if not (workspace.settings.readable and any(chain.spec.needs for chain in chains)):
        return None
    from chainflow.api.chains.need_proof import prove_chains

    invalid = [workspace.name_of(file) for file, each in loaded.items() if not isinstance(each, Chain)]
    return prove_chains(workspace, chains, horizon or _read_horizon(workspace, None), invalid)


def _fix_needs(
    workspace: Workspace, files: list[Path], horizon: "Horizon | None"
) -> dict[Path, tuple[str, ...]]:
    loaded = {file: _load(workspace, file) for file in files}
    if (proof := _prove_needs(workspace, loaded, horizon)) is None:
        return {}
    from chainflow.api.chains.need_proof import fix_needs

    return fix_needs(proof, {file: each for file, each in loaded.items() if isinstance(each, Chain)})


def _files_of(workspace: Workspace, target: str) -> list[Path]:
    path = Path(target).resolve()
    if path.name == workspace.folder.settings_file.name and path.is_file():
        return []
    if path.is_dir():
        loaded = [file for file in workspace.chain_files if file.is_relative_to(path)]
        if path == workspace.folder.root and loaded:
            return loaded
        if found := {*loaded, *chain_files_in(path / "chains" if (path / "chains").is_dir() else path)}:
            return sorted(found)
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
        if rules := _validate_loaded(
            workspace, file, _load(workspace, file), Budgets(budgets.proof, checks=0)
        ).fix:
            add_rules(file, workspace.document(file), rules)
            added[file] = rules
    return added


def _depth(chain: Chain) -> int:
    return max((1 + _depth(child) for child in set(chain.children.values())), default=0)


def _validate_loaded(
    workspace: Workspace, file: Path, chain: Chain | InvalidDefinition, budgets: Budgets
) -> ValidationReport:
    try:
        if isinstance(chain, InvalidDefinition):
            raise chain
        report = _analyse(chain, budgets, workspace.settings.spec.pools)
    except InvalidDefinition as error:
        return invalid_report(workspace.name_of(file), workspace.folder.label(file), error)
    return replace(
        report,
        findings=(*report.findings, *_value_findings(workspace, chain), *_job_findings(workspace, chain)),
    )


def _value_findings(workspace: Workspace, chain: Chain) -> Iterator[FindingReport]:
    by_key = (
        *literal_references(chain),
        *identifying_totals(chain),
        *missing_code(workspace, chain),
        *missing_approvers(workspace.settings, chain),
        *missing_extras(workspace, chain),
    )
    found = [(finding, chain.document.key_position(finding.key)) for finding in by_key]
    for problem in dict.fromkeys(chain.unsuitable_defaults):
        message = f"{chain.name} goes without this default: {problem.message}"
        found.append((ChainFinding("unsuitable-default", Severity.WARNING, 0, message), problem.position))
    for finding, position in dict.fromkeys(found):
        if finding.code not in chain.spec.silence:
            yield finding_report(finding, position)


def _job_findings(workspace: Workspace, chain: Chain) -> Iterator[FindingReport]:
    if not chain.spec.jobs:
        return
    from chainflow.scheduler.job_checks import job_findings

    for finding in job_findings(workspace, chain, utc_now()):
        if finding.code not in chain.spec.silence:
            yield finding_report(finding, chain.document.key_position(finding.key))


def _validate_script(imported: "ImportedChain", scripts: list[str], budgets: Budgets) -> ValidationReport:
    chain = imported.chain
    if chain is None:
        error = InvalidDefinition(imported.problems or imported.unknowns)
        report = invalid_report(imported.name, imported.file, error)
        return report if imported.problems else replace(report, verdict=Verdict.UNDECIDED)
    report = _analyse(chain, budgets, {}, for_oracle=True)
    calls = chain.calls_for(report.fix)
    findings = [replace(finding, fix=calls) if finding.fix else finding for finding in report.findings]
    remarks = [
        finding_report(ChainFinding(code, severity, place.position.line, message), place.position)
        for place, code, message, severity in imported.remarks
        if severity
    ]
    return replace(report, findings=(*remarks, *findings), scripts=tuple(scripts))


def _analyse(
    chain: Chain, budgets: Budgets, pools: Mapping[str, int], *, for_oracle: bool = False
) -> ValidationReport:
    """Analyse one chain, and place its findings in its file. Raises InvalidDefinition."""
    steps = len(chain.steps)
    is_thorough = budgets.allows_every_check(steps)
    analysis = analyse_chain(
        chain,
        countdown(budgets.proof),
        budgets.start_checks,
        is_thorough=is_thorough,
        pools=pools,
        for_oracle=for_oracle,
    )
    findings = tuple(
        finding_report(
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
        time_bound=analysis.time_bound,
        steps=steps,
        rules=len(chain.rule_set.rules),
        properties=len(chain.spec.properties),
        may_stall=chain.spec.on_stall == "wait",
    )
