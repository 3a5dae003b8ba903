"""Read Oracle's scripts, and CSV exports of its views, in the place of chain files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from chainflow.protocols.errors import BadInput, InvalidDefinition, Position, Problem, suggest
from chainflow.workspace.folder import Folder, chain_files_in
from chainflow.workspace.text import read_text

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain
    from chainflow.oracle.importer import ImportedChains

_PLSQL_SUFFIXES = (".sql", ".pls", ".plsql", ".pks", ".pkb", ".pck", ".prc")
SCRIPT_SUFFIXES = (*_PLSQL_SUFFIXES, ".csv", ".tsv")


def is_script(target: str) -> bool:
    return Path(target).suffix.lower() in SCRIPT_SUFFIXES


def scripts_at(target: str) -> list[str]:
    """Return the script itself, or the scripts in and below a folder that has no chain files."""
    if not (path := Path(target)).is_dir():
        return [target] if is_script(target) else []
    if chain_files_in(path) or Folder(path).chain_files():
        return []
    return [str(file) for file in _scripts_below(path)]


def read_scripts(
    folder: Folder,
    targets: Iterable[str],
    connection: str | None = None,
    encoding: str | None = None,
    *,
    for_import: bool = False,
) -> "ImportedChains":
    """Import the chains that these files define together. If any file is unreadable, only that is reported."""
    from chainflow.oracle.importer import DEFAULT_CONNECTION, ImportedChain, ImportedChains, read_sources
    from chainflow.oracle.plsql.source import ScriptSource

    sources, unreadable = [], []
    for file in dict.fromkeys(file for target in targets for file in _files(folder, target)):
        label = folder.label(file)
        try:
            sources.append(ScriptSource(_read_script(file, label, encoding or "utf-8"), label))
        except InvalidDefinition as error:
            unreadable.append(ImportedChain(file.stem, label, problems=error.problems))
    if unreadable:
        return ImportedChains(unreadable, [])
    return read_sources(sources, connection or DEFAULT_CONNECTION, for_import=for_import)


def script_chain(folder: Folder, targets: Iterable[str], name: str | None = None) -> "Chain":
    """Return the chain of that name or, with no name, the one that no other chain runs. Raises BadInput."""
    imported = read_scripts(folder, targets).chains
    nested = {child.name for each in imported if each.chain for child in each.chain.children.values()}
    found = [each for each in imported if each.name not in nested]
    if name:
        found = [each for each in imported if each.name.casefold() == name.casefold()]
    if len(found) != 1:
        names = [each.name for each in imported]
        if problems := [problem for each in imported for problem in each.problems]:
            raise InvalidDefinition(list(dict.fromkeys(problems)))
        if name:
            raise BadInput(f"there is no chain '{name}' here. {suggest(name, names, 'chains')}")
        raise BadInput(f"there are several chains here: {', '.join(names)}. Choose one with --chain NAME.")
    if found[0].chain is None:
        raise InvalidDefinition(found[0].problems or found[0].unknowns)
    return found[0].chain


def _read_script(file: Path, label: str, encoding: str) -> str:
    """Decode a script. Bytes that do not fit the encoding become U+FFFD, which is refused later where it matters."""
    try:
        text = read_text(file, label, encoding, errors="replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        raise BadInput(
            f"'{encoding}' is not a known encoding. Name one like cp1252, latin-1, cp1251, cp949 or shift_jis."
        ) from None
    if "\0" in text[:20]:
        message = (
            "this file has NUL bytes, as UTF-16 does. Save it as UTF-8, or import it with --encoding utf-16."
        )
        raise InvalidDefinition([Problem(Position(label), message)])
    return text


def _files(folder: Folder, target: str) -> list[Path]:
    path = next((each for each in (Path(target), folder.root / target) if each.exists()), None)
    if path is None:
        raise BadInput(f"there is no file '{target}'.")
    files = _scripts_below(path) if path.is_dir() else [path]
    if not files:
        suffixes = ", ".join(_PLSQL_SUFFIXES)
        raise BadInput(f"there is no script in or below '{target}'. Scripts end in {suffixes}.")
    return [file.parent.resolve() / file.name for file in files]


def _scripts_below(top: Path) -> list[Path]:
    """Return the scripts in the order of their paths. Hidden files and folders are left out."""
    found: list[Path] = []
    for parent, folders, files in os.walk(top, onerror=_refuse_unreadable):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return sorted(file for file in found if file.suffix.lower() in _PLSQL_SUFFIXES)


def _refuse_unreadable(error: OSError) -> NoReturn:
    raise BadInput(f"cannot read the folder '{error.filename}': {error.strerror}.")
