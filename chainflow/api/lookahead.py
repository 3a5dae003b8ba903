"""Make a planner for a command or a request, which goes by the definitions that a scheduler would."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial

from sqlalchemy import Connection

from chainflow.api.permissions import Permissions
from chainflow.definitions.chain import Chain
from chainflow.planning.expected import ExpectedRun
from chainflow.protocols.errors import BadInput
from chainflow.scheduler.lookahead.planner import Lookahead, PlanScope, WorkspacePlanner
from chainflow.store.admin import roles
from chainflow.store.queries import catalog, definitions
from chainflow.store.queries.lazy_rows import LazyRows
from chainflow.workspace.files import Workspace


def look_ahead(
    tx: Connection, permissions: Permissions, workspace: Workspace, scope: PlanScope, now: datetime
) -> Lookahead:
    """Plan the runs of every chain, since they share slots and needs, but name only those that the asker may see."""
    found = planner_for(tx, workspace).look_ahead(tx, scope, now)
    if not permissions.is_limited:
        return found
    nesting = catalog.nesting_steps(tx)
    for run in found.plan.runs:
        if permissions.sees(run.chain):
            _hide_other_chains(run, nesting.get(run.chain, ()))
        else:
            run.hide()
    return replace(
        found,
        succeeded=[each for each in found.succeeded if permissions.sees(each.chain_name)],
        runs_left_out=Counter(permissions.seen(found.runs_left_out)),
        jobs_cut_short=list(filter(permissions.sees_job, found.jobs_cut_short)),
    )


def _hide_other_chains(run: ExpectedRun, nesting: Collection[str]) -> None:
    """What holds a run up may quote a step of a nested chain, or a mistake in the file of one that it needs."""
    run.hide_steps(nesting.__contains__)
    if run.hold and run.hold.remedy == ("validate",):
        run.hold = run.hold._replace(text="is held up by a mistake in a file")
    elif run.hold and nesting:
        run.hold = run.hold._replace(text=run.hold.text.partition(" at ")[0])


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
