"""Make a planner for a command or a request, which goes by the definitions that a scheduler would."""

from collections.abc import Mapping
from functools import cached_property, partial

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import BadInput
from chainflow.scheduler.lookahead.planner import WorkspacePlanner
from chainflow.store.admin import roles
from chainflow.store.queries import catalog, definitions
from chainflow.store.queries.lazy_rows import LazyRows
from chainflow.workspace.files import Workspace


def planner_for(tx: Connection, workspace: Workspace) -> WorkspacePlanner:
    """Return a planner that serves one transaction."""
    return WorkspacePlanner(tx, workspace, workspace.folder.fingerprint(), _ActiveChains(tx, workspace).find)


class _ActiveChains:
    """Finds a chain in its file or, failing that, in its last good definition. A runner has only the published ones."""

    def __init__(self, tx: Connection, workspace: Workspace) -> None:
        self._tx, self._workspace = tx, workspace
        self._files: Mapping[str, str] | None = None
        if roles.may_define(tx):
            self._files = LazyRows(partial(catalog.file_of, tx), partial(catalog.chain_files, tx))
        self._found: dict[str, Chain] = {}

    @cached_property
    def _stored(self) -> dict[str, str]:
        if self._files is None:
            return roles.published_digests(self._tx)
        return {name: good.digest for name, good in catalog.last_good_definitions(self._tx).items()}

    @cached_property
    def _names(self) -> dict[str, str]:
        return {name.casefold(): name for name in (*self._stored, *(self._files or ()))}

    def find(self, wanted: str) -> Chain:
        """Return a chain by its name in any case. Raises BadInput."""
        is_exact = self._files is not None and wanted in self._files
        name = wanted if is_exact else self._names.get(wanted.casefold(), wanted)
        if name not in self._found:
            self._found[name] = self._read(name)
        return self._found[name]

    def _read(self, name: str) -> Chain:
        if self._files is not None:
            try:
                return self._in_file(name)
            except BadInput:
                if name not in self._stored:
                    raise
        if name not in self._stored:
            raise BadInput(f"the chain {name} has not been published.")
        return definitions.pinned(self._tx, self._stored[name])

    def _in_file(self, name: str) -> Chain:
        if self._files is not None and name in self._files:
            chain = self._workspace.chain(self._workspace.folder.root / self._files[name])
            if chain.name == name:
                return chain
        return self._workspace.chain_named(name)
