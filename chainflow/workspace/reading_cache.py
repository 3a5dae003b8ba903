"""Keep what a long-lived process has read, so that after an edit it reads only what the edit touches."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from chainflow.definitions.chain import Chain
from chainflow.definitions.document import Document
from chainflow.definitions.settings import Settings
from chainflow.definitions.settings_change import SettingsChange
from chainflow.workspace.folder import Stamp, stamp


class _Reading(NamedTuple):
    settings: Settings
    chain: Chain


class ReadingCache:
    """A cache is shared by the workspaces that follow one another. Each chain in it lacks its nested chains."""

    def __init__(self) -> None:
        self._documents: dict[Path, tuple[Stamp, Document]] = {}
        self._readings: dict[Path, _Reading] = {}
        self._change: SettingsChange | None = None

    def document(self, file: Path, parse: Callable[[], Document]) -> Document:
        # Stamped first, so that an edit during the reading is seen next time.
        now, kept = stamp(file), self._documents.get(file)
        if not (kept and kept[0] == now):
            self._documents.pop(file, None)
            kept = self._documents[file] = now, parse()
        return kept[1]

    def chain(self, file: Path, document: Document, settings: Settings) -> Chain | None:
        """Return the chain that was read from this document, if these settings would give the same."""
        kept = self._readings.get(file)
        if not (kept and kept.chain.document.written is document):
            return None
        change = self._change
        if not (change and change.before is kept.settings and change.after is settings):
            change = self._change = SettingsChange(kept.settings, settings)
        if change.touches(kept.chain):
            return None
        same_vars = kept.chain.vars == settings.vars.values
        return kept.chain if same_vars else replace(kept.chain, vars=settings.vars.values)

    def keep(self, file: Path, settings: Settings, chain: Chain) -> None:
        self._readings[file] = _Reading(settings, chain)

    def forget_all_but(self, files: Collection[Path]) -> None:
        self._documents = {file: each for file, each in list(self._documents.items()) if file in files}
        self._readings = {file: each for file, each in list(self._readings.items()) if file in files}
