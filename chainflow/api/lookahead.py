"""Make a planner for a command or a request, which goes by the definitions that a scheduler would."""

import hashlib
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import BadInput
from chainflow.scheduler.lookahead.outlines import OutlineCache
from chainflow.scheduler.lookahead.planner import WorkspacePlanner
from chainflow.store.admin import roles
from chainflow.store.queries import catalog, definitions, jobs
from chainflow.workspace.files import Workspace


def planner_for(tx: Connection, workspace: Workspace) -> WorkspacePlanner:
    """Return a planner that serves one transaction. It keeps what it reads in a file, for the next command."""
    chains, folder = _ActiveChains(tx, workspace), workspace.folder
    # The time of this file stands for the release, since checkouts can share a version number.
    release = Path(__file__).stat().st_mtime_ns
    known = folder.fingerprint(), catalog.fingerprint(tx), sorted(jobs.anchors(tx).items()), chains.stored
    stamp = hashlib.sha256(ascii((release, str(workspace.zone()), known)).encode()).hexdigest()
    return WorkspacePlanner(workspace, chains.find, OutlineCache(stamp, folder.state / "plan-cache.json"))


class _ActiveChains:
    """Finds a chain in its file or, failing that, in its last good definition. A runner has only the published ones."""

    def __init__(self, tx: Connection, workspace: Workspace) -> None:
        self._tx, self._workspace = tx, workspace
        self._files = catalog.chain_files(tx) if roles.may_define(tx) else None
        last_good = {name: good.digest for name, good in catalog.last_good_definitions(tx).items()}
        self.stored = roles.published_digests(tx) if self._files is None else last_good
        self._names = {name.casefold(): name for name in (*self.stored, *(self._files or ()))}
        self._found: dict[str, Chain] = {}

    def find(self, wanted: str) -> Chain:
        """Return a chain by its name in any case. Raises BadInput."""
        name = self._names.get(wanted.casefold(), wanted)
        if name not in self._found:
            self._found[name] = self._read(name)
        return self._found[name]

    def _read(self, name: str) -> Chain:
        if self._files is not None and name not in self.stored:
            return self._in_file(name)
        with suppress(BadInput):
            if self._files is not None:
                return self._in_file(name)
        if name not in self.stored:
            raise BadInput(f"the chain {name} has not been published.")
        return definitions.pinned(self._tx, self.stored[name])

    def _in_file(self, name: str) -> Chain:
        if self._files and name in self._files:
            chain = self._workspace.chain(self._workspace.folder.root / self._files[name])
            if chain.name == name:
                return chain
        return self._workspace.chain_named(name)
