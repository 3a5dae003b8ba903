"""Read a workspace, and settle which definition of each chain is in force: its file's, or the last good one."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.settings import Settings, read_settings
from chainflow.engine.launch.verdict_cache import CachedVerdict, cached_verdict
from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.states import Verdict
from chainflow.store.admin import roles
from chainflow.store.database import Store
from chainflow.store.queries import catalog, definitions
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder
from chainflow.workspace.text import read_text


@dataclass(frozen=True)
class LoadError:
    """Why a file must not be fired as it stands."""

    file: str
    summary: str
    details: str
    has_last_good: bool = False


@dataclass
class WorkspaceSnapshot:
    workspace: Workspace
    fingerprint: str
    settings_error: LoadError | None = None
    # All of these are by the chain's name.
    readable: dict[str, tuple[Chain, CachedVerdict]] = field(default_factory=dict)
    errors: dict[str, LoadError] = field(default_factory=dict)
    # A chain that stalls and has no stand-in is here too, so that its firings are recorded as skipped.
    active: dict[str, Chain] = field(default_factory=dict)
    # Set if the chains in force are the published ones, and not those of the files: the digest of each.
    published: dict[str, str] | None = None

    @property
    def has_undecided(self) -> bool:
        return any(judgement.verdict is Verdict.UNDECIDED for _, judgement in self.readable.values())

    def obstacle(self, chain_name: str) -> str | None:
        flaw = self.errors.get(chain_name)
        return f"its chain fails validation: {flaw.summary}" if flaw and not flaw.has_last_good else None


def read_snapshot(store: Store, folder: Folder) -> WorkspaceSnapshot:
    """Raises InvalidDefinition only if the settings are wrong, and no scheduler has ever had good ones."""
    found = WorkspaceSnapshot(Workspace(folder), folder.fingerprint())
    try:
        found.workspace.settings  # noqa: B018
    except InvalidDefinition as error:
        if (stand_in := _last_good_settings(folder)) is None:
            raise
        found.workspace.settings = stand_in
        found.settings_error = _flaw(folder.settings_file.name, error, has_last_good=True)
    with store.read() as tx:
        goods = catalog.last_good_definitions(tx)
    # A file that cannot be read may no longer say what its chain is called.
    names = {good.file: name for name, good in goods.items()}
    unreadable = {}
    for file in folder.chain_files():
        label = folder.label(file)
        try:
            _take(found, store, file)
        except InvalidDefinition as error:
            unreadable[names.get(label) or found.workspace.name_of(file)] = _flaw(label, error)
    if not folder.chains.is_dir():
        gone = f"the folder {folder.chains} is missing."
        unreadable = {name: LoadError(good.file, gone, gone) for name, good in goods.items()}
    found.errors |= {name: flaw for name, flaw in unreadable.items() if name not in found.readable}
    for name in found.errors.keys() & goods.keys():
        # A later chainflow may refuse what an earlier one took.
        with suppress(InvalidDefinition):
            with store.read() as tx:
                last_good = definitions.pinned(tx, goods[name].digest)
            # It may have been taken for good only because its proof had run out of time.
            if not _stalls(last_good, cached_verdict(store, last_good)):
                found.active[name] = last_good
                found.errors[name] = replace(found.errors[name], has_last_good=True)
    return found


def restrict_to_published(tx: Connection, found: WorkspaceSnapshot) -> WorkspaceSnapshot:
    """For a user of the store who may not define chains, what an author has published is in force."""
    if roles.may_define(tx):
        return found
    digests = roles.published_digests(tx)
    chains = {name: definitions.pinned(tx, digest) for name, digest in digests.items()}
    return replace(found, readable={}, errors={}, active=chains, published=digests)


def save_last_good_settings(found: WorkspaceSnapshot) -> None:
    """Beside the logs and not in the store, which others may read: settings can hold passwords."""
    folder, settings = found.workspace.folder, found.workspace.settings
    names = [calendar.file for calendar in settings.spec.calendars.values() if calendar.file]
    texts = {name: read_text(folder.root / name, name) for name in names}
    texts[folder.settings_file.name] = settings.document.text
    read_settings(settings.document.text, read_file=texts.__getitem__)  # They may have been edited since.
    copy = _settings_copy(folder)
    draft = copy.with_suffix(f".{os.getpid()}")
    folder.state.mkdir(exist_ok=True)
    draft.touch(0o600)
    draft.write_text(json.dumps(texts), encoding="utf-8")
    draft.replace(copy)


def _take(found: WorkspaceSnapshot, store: Store, file: Path) -> None:
    chain = found.workspace.unique_chain(file)
    judgement = cached_verdict(store, chain)
    found.readable[chain.name], found.active[chain.name] = (chain, judgement), chain
    if _stalls(chain, judgement):
        problem = f"{chain.file} stalls: {judgement.problem}"
        found.errors[chain.name] = LoadError(chain.file, problem, problem)


def _stalls(chain: Chain, judgement: CachedVerdict) -> bool:
    return judgement.verdict is Verdict.STALLS and chain.spec.on_stall != "wait"


def _flaw(file: str, error: InvalidDefinition, *, has_last_good: bool = False) -> LoadError:
    first = error.problems[0]
    return LoadError(file, f"{first.position}: {first.message}", str(error), has_last_good)


def _settings_copy(folder: Folder) -> Path:
    return folder.state / "last-good-settings.json"


def _last_good_settings(folder: Folder) -> Settings | None:
    try:
        texts = json.loads(_settings_copy(folder).read_text(encoding="utf-8"))
        return read_settings(texts[folder.settings_file.name], read_file=texts.__getitem__)
    except (OSError, ValueError, KeyError, InvalidDefinition):
        return None
