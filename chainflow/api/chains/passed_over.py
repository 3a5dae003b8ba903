"""Note the files under `chains/` that look like chains, and that nothing loads."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.api.chains.validation_report import FindingReport, finding_report
from chainflow.api.context import Context
from chainflow.protocols.errors import Position
from chainflow.workspace.chain_patterns import yaml_files_below

_CHAIN_KEY = re.compile(rb"^\W*(?:steps|rules)\b", re.MULTILINE)


def passed_over(context: Context, targets: Sequence[str]) -> list[FindingReport]:
    """Return a note for each such file in the workspace or, given targets, below the folders among them."""
    folder = context.folder
    folders = [Path(target).resolve() for target in targets if Path(target).is_dir()]
    if targets and not folders:
        return []
    patterns, is_set, notes = folder.chain_patterns, folder.layout.chains is not None, []
    for label in sorted(yaml_files_below(folder.root, f"{folder.chains.name}/")):
        file = folder.root / label
        if patterns.matches(label) or (is_set and not _looks_like_a_chain(file)):
            continue
        # The files directly in a folder that is named are checked in any case.
        if targets and (file.parent in folders or not any(map(file.is_relative_to, folders))):
            continue
        wanted = f'"chains/**/*{file.suffix}"'
        advice = (
            f"add {wanted} to 'chains' in chainflow.yaml"
            if is_set
            else f'write chains: ["chains/*", {wanted}] in chainflow.yaml'
        )
        message = (
            f"this file was passed over, so it is not checked and no job in it fires. To load it, {advice}."
        )
        notes.append(finding_report(ChainFinding("passed-over", Severity.NOTE, 0, message), Position(label)))
    return notes


def _looks_like_a_chain(file: Path) -> bool:
    with suppress(OSError):
        return bool(_CHAIN_KEY.search(file.read_bytes()))
    return True
