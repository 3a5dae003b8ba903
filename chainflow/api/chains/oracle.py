"""Import Oracle's scripts as chain files, and export a chain as a script for Oracle."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

from chainflow.api.context import Context
from chainflow.api.serialize import Hidden, OmitIfEmpty
from chainflow.definitions.document import Document
from chainflow.definitions.model import section
from chainflow.oracle.export.script import export
from chainflow.oracle.export.todo import todo_of
from chainflow.oracle.importer import ImportedChain
from chainflow.oracle.translation.draft import ChainDraft
from chainflow.oracle.translation.programs import STUB_PROGRAM
from chainflow.oracle.translation.yaml_text import as_parsed, as_yaml, with_entries
from chainflow.protocols.errors import BadInput, Position, Problem, Refused, listing
from chainflow.protocols.states import Verdict
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder
from chainflow.workspace.scripts import read_scripts
from chainflow.workspace.text import read_text

# These say where things are, which the workspace knows better than a script does.
_NEVER_REPLACED = ("connections", "channels")


class LocatedRemark(NamedTuple):
    """Points at a place in a file, and says what is wrong there or left for a person to do."""

    code: str
    file: str
    line: int | None
    message: str
    position: Hidden[Position]


class ChainLocation(NamedTuple):
    """Names the file of an imported chain."""

    name: str
    file: str


class LeftOutChain(NamedTuple):
    """Says why a chain was not imported: it is invalid, or cannot be known from the text."""

    name: str
    verdict: Verdict
    reasons: list[LocatedRemark]


class ImportResult(NamedTuple):
    """Says what an import did. `written` has the files that were made or changed."""

    chains: list[ChainLocation]
    written: list[str]
    left_out: list[LeftOutChain]
    todo: list[LocatedRemark]


class ExportResult(NamedTuple):
    """Holds a chain's script for Oracle, and what is left for a person to do."""

    chain: str
    script: str
    todo: OmitIfEmpty[list[LocatedRemark]]


def import_scripts(
    context: Context,
    targets: Sequence[str],
    connection: str | None = None,
    *,
    encoding: str | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> ImportResult:
    """Write the scripts' chains. Raises Refused, writing nothing, if that overwrites anything without `force`."""
    folder = context.folder
    imported = read_scripts(folder, targets, connection, encoding, for_import=True)
    drafts = {each.name: each.draft for each in imported.chains if each.chain and each.draft}
    files = _target_files(folder, list(drafts))
    settings = _SettingsUpdate(folder, list(drafts.values()))
    texts = {files[name]: as_yaml(draft.file) for name, draft in drafts.items()}
    changed = {file: text for file, text in texts.items() if not _has_text(file, text)}
    if not force and (
        taken := [*(folder.label(f) for f in changed if os.path.lexists(f)), *settings.replaced]
    ):
        raise Refused(
            f"this would overwrite {listing(taken)}, so nothing was written. To allow it, add --force;"
            " or import into another folder with --workspace."
        )
    if settings.entries:
        changed = {folder.settings_file: settings.text(), **changed}
    if not dry_run:
        _write_atomically(changed)
    remarks = [
        *(remark for each in imported.chains if each.chain for remark in each.remarks),
        *imported.remarks,
    ]
    todo = [_remark(each.code, each.span.position, each.message) for each in dict.fromkeys(remarks)]
    return ImportResult(
        chains=[ChainLocation(name, folder.label(file)) for name, file in files.items()],
        written=[folder.label(file) for file in changed],
        left_out=[_left_out(each) for each in imported.chains if each.name not in drafts],
        todo=[*settings.manual_tasks(), *sorted(todo, key=lambda remark: astuple(remark.position)[:3])],
    )


def export_chain(context: Context, target: str) -> ExportResult:
    """Write a chain as a PL/SQL script. Raises InvalidDefinition for what Oracle cannot express."""
    workspace = context.workspace
    chain = workspace.chain(workspace.find(target)[0])
    script = export(chain, workspace.settings, workspace.zone())
    return ExportResult(chain.name, script, _remarks(todo_of(chain)))


def _left_out(chain: ImportedChain) -> LeftOutChain:
    verdict = Verdict.INVALID if chain.problems else Verdict.UNDECIDED
    return LeftOutChain(chain.name, verdict, _remarks(chain.problems or chain.unknowns))


def _remarks(problems: Iterable[Problem]) -> list[LocatedRemark]:
    return [_remark(problem.code, problem.position, problem.message) for problem in problems]


def _remark(code: str, position: Position, message: str) -> LocatedRemark:
    return LocatedRemark(code, position.file, position.line or None, message, position)


def _target_files(folder: Folder, names: list[str]) -> dict[str, Path]:
    """Choose a file for each chain. One that the workspace already has keeps its file."""
    workspace = Workspace(folder)
    existing = {workspace.name_of(file).casefold(): file for file in folder.chain_files()}
    files: dict[str, Path] = {}
    taken = {*existing.values(), folder.chains / folder.settings_file.name}
    for name in names:
        stem, number = re.sub(r"[^\w-]+", "_", name.lower())[:50].strip("-") or "chain", 1
        file = folder.chains / f"{stem}.yaml"
        while file in taken:
            number += 1
            file = folder.chains / f"{stem}_{number}.yaml"
        files[name] = existing.get(name.casefold(), file)
        taken.add(files[name])
    return files


class _SettingsUpdate:
    """Collects the entries that an import must add to chainflow.yaml."""

    def __init__(self, folder: Folder, drafts: list[ChainDraft]) -> None:
        self._file = folder.settings_file
        self._text = read_text(self._file, self._file.name) if drafts and self._file.exists() else ""
        self.entries: dict[str, dict[str, Any]] = {}
        self.replaced: list[str] = []
        data = Document(self._text, self._file.name).data
        for draft in drafts:
            for title, entries in draft.settings.items():
                for name, value in entries.items():
                    present = section(data, title).get(name)
                    keeps_present = title in _NEVER_REPLACED or (title == "programs" and name in draft.stubs)
                    if present is not None and (keeps_present or present == as_parsed(value)):
                        continue
                    is_real = present not in (None, as_parsed(STUB_PROGRAM))
                    if is_real and name not in self.entries.get(title, {}):
                        self.replaced.append(f"the {title[:-1]} {name} in {self._file.name}")
                    self.entries.setdefault(title, {})[name] = value

    def text(self) -> str:
        text = self._text.replace("\r\n", "\n")
        for title, entries in sorted(self.entries.items()):
            text = with_entries(text, self._file.name, title, entries)
        return text.replace("\n", "\r\n") if "\r\n" in self._text else text

    def manual_tasks(self) -> Iterator[LocatedRemark]:
        if names := [name for name, keys in self.entries.get("programs", {}).items() if keys == STUB_PROGRAM]:
            message = f"these programs are disabled stand-ins. Say what each does: {listing(names, most=20)}."
            yield _remark("program", Position(self._file.name), message)
        for title in _NEVER_REPLACED:
            for name, url in self.entries.get(title, {}).items():
                variables = ", ".join(re.findall(r"\$\{(\w+)\}", url))
                advice = " It needs the extra chainflow[oracle]." if title == "connections" else ""
                message = f"for the {title[:-1]} '{name}', set {variables} or change its URL.{advice}"
                yield _remark(title[:-1], Position(self._file.name), message)


def _has_text(file: Path, text: str) -> bool:
    return file.is_file() and os.access(file, os.R_OK) and file.read_bytes() == text.encode()


def _write_atomically(texts: dict[Path, str]) -> None:
    """Write every file aside before moving any into place, so that a full disk damages none."""
    aside = {file.resolve(): file.resolve().with_name(f".{file.name}.new") for file in texts}
    try:
        for file, text in texts.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            aside[file.resolve()].write_bytes(text.encode())
            if file.exists():
                shutil.copymode(file, aside[file.resolve()])
        for file, draft in aside.items():
            draft.replace(file)
    except OSError as error:
        for draft in aside.values():
            with suppress(OSError):
                draft.unlink()
        raise BadInput(f"cannot write {error.filename or file}: {error.strerror}.") from None
