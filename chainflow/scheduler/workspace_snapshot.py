"""Read a workspace, and decide which definition of each chain is active: its file's, or the last good one."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.settings import Settings, read_settings
from chainflow.engine.launch.verdict_cache import CachedVerdict, cached_verdict
from chainflow.protocols.errors import BadInput, InvalidDefinition
from chainflow.protocols.states import Verdict
from chainflow.store.admin import roles
from chainflow.store.database import Store
from chainflow.store.queries import catalog, definitions
from chainflow.workspace.files import Workspace
from chainflow.workspace.fingerprint import with_sql_stamps
from chainflow.workspace.folder import Folder
from chainflow.workspace.reading_cache import ReadingCache


@dataclass(frozen=True)
class LoadError:
    """This says why a file cannot be used as it stands."""

    file: str
    summary: str
    details: str
    has_last_good: bool = False

    @property
    def consequence(self) -> str:
        return "the last good definition stays in force" if self.has_last_good else "its jobs do not run"


@dataclass
class WorkspaceSnapshot:
    """A snapshot holds the workspace's chains and their errors, as they were at one moment."""

    workspace: Workspace
    fingerprint: str
    settings_error: LoadError | None = None
    # All of these are by the chain's name.
    readable: dict[str, tuple[Chain, CachedVerdict]] = field(default_factory=dict)
    errors: dict[str, LoadError] = field(default_factory=dict)
    # A chain that stalls and has no last good definition is here too, so that its firings are recorded as skipped.
    active: dict[str, Chain] = field(default_factory=dict)
    # Set if the active chains are the published ones, and not those of the files: the digest of each.
    published: dict[str, str] | None = None

    @property
    def has_undecided(self) -> bool:
        return any(proof.verdict is Verdict.UNDECIDED for _, proof in self.readable.values())

    def chain_named(self, name: str) -> Chain:
        """Return the active definition of a chain, by its name in any case. Raise BadInput if it has none."""
        found = self.active.get(name) or next(
            (c for n, c in self.active.items() if n.casefold() == name.casefold()), None
        )
        if found is None:
            error = self.errors.get(name)
            raise BadInput(error.summary if error else f"there is no chain '{name}'.")
        return found

    def obstacle(self, chain_name: str) -> str | None:
        """Return why the chain must not be fired, if it is broken and has no last good definition."""
        error = self.errors.get(chain_name)
        return f"its chain fails validation: {error.summary}" if error and not error.has_last_good else None


def read_snapshot(
    store: Store, folder: Folder, earlier: WorkspaceSnapshot | None = None
) -> WorkspaceSnapshot:
    """Read and prove every chain. Raise InvalidDefinition if the settings are wrong and have no last good copy.

    What has not changed since an `earlier` snapshot is taken from that.
    """
    kept = earlier.workspace.cache if earlier else folder.cache and folder.cache.readings
    # A server's list of the files may be a moment old, and the catalog must not lose a new chain by it.
    folder, cache = replace(folder, cache=None), kept or ReadingCache()
    snapshot = WorkspaceSnapshot(Workspace(folder, cache), folder.fingerprint())
    try:
        snapshot.workspace.settings  # noqa: B018
    except InvalidDefinition as error:
        if (last_good_settings := _last_good_settings(folder)) is None:
            raise
        snapshot.workspace.settings = last_good_settings
        snapshot.settings_error = _load_error(folder.settings_file.name, error, has_last_good=True)
    with store.read() as tx:
        last_goods = catalog.last_good_definitions(tx)
    # A file that cannot be read may no longer say what its chain is called.
    names = {good.file: name for name, good in last_goods.items()}
    unreadable = {}
    for file, label in zip(snapshot.workspace.chain_files, snapshot.workspace.chain_labels, strict=True):
        try:
            _add_chain(snapshot, store, file, earlier)
        except InvalidDefinition as error:
            unreadable[names.get(label) or snapshot.workspace.name_of(file)] = _load_error(label, error)
    snapshot.fingerprint = with_sql_stamps(snapshot.fingerprint, snapshot.workspace.sql_files.stamps)
    cache.forget_all_but(snapshot.workspace.files_read)
    if not folder.has_chain_folder:
        message = f"the folder {folder.chains} is missing."
        unreadable = {name: LoadError(good.file, message, message) for name, good in last_goods.items()}
    snapshot.errors |= {name: error for name, error in unreadable.items() if name not in snapshot.readable}
    for name in snapshot.errors.keys() & last_goods.keys():
        # A later chainflow may refuse what an earlier one took.
        with suppress(InvalidDefinition):
            with store.read() as tx:
                last_good = definitions.pinned(tx, last_goods[name].digest)
            # It may have been taken for good only because its proof had run out of time.
            if not _stalls(last_good, cached_verdict(store, last_good)):
                snapshot.active[name] = last_good
                snapshot.errors[name] = replace(snapshot.errors[name], has_last_good=True)
    return snapshot


def restrict_to_published(tx: Connection, snapshot: WorkspaceSnapshot) -> WorkspaceSnapshot:
    """Replace the chains with the published ones, if the store's user may not define chains."""
    if roles.may_define(tx):
        return snapshot
    digests = roles.published_digests(tx)
    chains = {name: definitions.pinned(tx, digest) for name, digest in digests.items()}
    return replace(snapshot, readable={}, errors={}, active=chains, published=digests)


def settings_in_force(workspace: Workspace) -> Settings | None:
    """Return the settings that a scheduler goes by: those of the file or, while it is wrong, the last good ones."""
    try:
        return workspace.settings
    except InvalidDefinition:
        return _last_good_settings(workspace.folder)


def save_last_good_settings(snapshot: WorkspaceSnapshot) -> None:
    """Keep a copy of the settings beside the logs. They can hold passwords, and others may read the store."""
    folder, settings = snapshot.workspace.folder, snapshot.workspace.settings
    texts = {**settings.files, folder.settings_file.name: settings.document.text}
    copy = folder.last_good_settings
    draft = copy.with_suffix(f".{os.getpid()}")
    folder.state.mkdir(parents=True, exist_ok=True)
    draft.touch(0o600)
    draft.write_text(json.dumps(texts), encoding="utf-8")
    draft.replace(copy)


def _add_chain(
    snapshot: WorkspaceSnapshot, store: Store, file: Path, earlier: WorkspaceSnapshot | None
) -> None:
    chain = snapshot.workspace.unique_chain(file)
    known = earlier.readable.get(chain.name) if earlier else None
    if known and known[0].digest == chain.digest and known[1].verdict is not Verdict.UNDECIDED:
        proof = known[1]
    else:
        proof = cached_verdict(store, chain)
    snapshot.readable[chain.name], snapshot.active[chain.name] = (chain, proof), chain
    if _stalls(chain, proof):
        problem = f"{chain.file} stalls: {proof.problem}"
        snapshot.errors[chain.name] = LoadError(chain.file, problem, problem)


def _stalls(chain: Chain, proof: CachedVerdict) -> bool:
    return proof.verdict is Verdict.STALLS and chain.spec.on_stall != "wait"


def _load_error(file: str, error: InvalidDefinition, *, has_last_good: bool = False) -> LoadError:
    first = error.problems[0]
    return LoadError(file, f"{first.position}: {first.message}", str(error), has_last_good)


def _last_good_settings(folder: Folder) -> Settings | None:
    try:
        texts = json.loads(folder.last_good_settings.read_text(encoding="utf-8"))
        return read_settings(
            texts[folder.settings_file.name], read_file=texts.__getitem__, profile=folder.profile
        )
    except (OSError, ValueError, KeyError, InvalidDefinition):
        return None
