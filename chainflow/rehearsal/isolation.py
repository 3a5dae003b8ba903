"""Give each connection a clone or a stand-in, or say why it can have neither."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from sqlalchemy import URL

from chainflow.connections.clone_locks import DatabaseInUse
from chainflow.connections.locations import is_same_database, read_partial_url, read_url, sqlite_file
from chainflow.protocols.errors import BadInput, ChainflowError, Refused, listing, suggest
from chainflow.protocols.secrets import REFERENCE
from chainflow.rehearsal.access import access_of, external_access_in
from chainflow.rehearsal.plan import RehearsalPlan
from chainflow.rehearsal.sandbox import Sandbox
from chainflow.store.database import Store
from chainflow.workspace.folder import Folder

if TYPE_CHECKING:
    from chainflow.connections.postgres_clones import PostgresCloner


class Isolation:
    """This decides what replaces each connection, and refuses whatever could still reach real data."""

    def __init__(
        self,
        plan: RehearsalPlan,
        connections: Mapping[str, str],
        real: Folder,
        report_progress: Callable[[str], None],
    ) -> None:
        """Inspect the connections without changing anything. Go no further if there are `refusals`."""
        self._plan = plan
        self._real = real
        self._report_progress = report_progress
        self._known = {name: read_partial_url(text, real.root) for name, text in connections.items()}
        # SQLite databases, to be cloned; servers' databases, to be cloned; and stand-ins, used as they are.
        self._sqlite: dict[str, URL] = {}
        self._postgres: dict[str, URL] = {}
        self._stand_ins: dict[str, URL] = {}
        self.refusals: list[str] = []
        for name in self._needed_connections():
            if name not in connections:
                advice = suggest(name, connections, "connections")
                raise BadInput(f"in ${{connection:{name}}}, chainflow.yaml has no such connection. {advice}")
            try:
                self._classify(name, connections[name])
            except DatabaseInUse:
                raise
            except ChainflowError as error:
                self.refusals.append(_refusal(name, str(error)))
        self.refusals += [*self._refuse_real_paths(), *self._refuse_real_files_for_code()]

    def isolate(self, sandbox: Sandbox, cleanup: ExitStack) -> dict[str, str]:
        """Make the clones, and return the URL of each connection in the rehearsal. Raises Refused or DatabaseInUse."""
        urls = self._stand_ins | {name: _copy_sqlite(url, sandbox) for name, url in self._sqlite.items()}
        clones: list[tuple[URL, URL]] = []
        for name, url in self._postgres.items():
            # What one of two connections to a database writes, the other must see.
            clone = next((clone for of, clone in clones if is_same_database(of, url, self._real.root)), None)
            if clone is None:
                clones.append((url, clone := _clone_postgres(name, url, cleanup, self._report_progress)))
            # Always as the clone's owner, since grants are not copied.
            urls[name] = clone.set(drivername=url.drivername).update_query_dict(
                {key: value for key, value in url.query.items() if key == "options"}
            )
        return {name: url.render_as_string(hide_password=False) for name, url in urls.items()}

    def _needed_connections(self) -> list[str]:
        named = self._plan.connections
        if not self._plan.may_open_any_connection:
            return sorted(named)
        files = {name for name, url in self._known.items() if url and url.get_backend_name() == "sqlite"}
        if others := sorted(self._known.keys() - named - files):
            self.refusals.append(
                f"Python code could open {listing(others)}. List the connections that it does open, or none:"
                " `rehearsal: {connections: [...]}`."
            )
        return sorted(named | files)

    def _classify(self, name: str, text: str) -> None:
        stand_in = self._plan.stand_ins.get(name)
        url = read_url(stand_in or text, self._real.root)
        if stand_in:
            self._check_is_not_real(url)
        if url.get_backend_name() == "sqlite":
            self._sqlite[name] = url
        elif stand_in:
            self._stand_ins[name] = url
        elif url.get_backend_name() == "postgresql":
            original = _original(url)
            original.wait_until_free(self._report_progress)
            _check_self_contained(original)
            self._postgres[name] = url
        else:
            raise BadInput(f"only SQLite and PostgreSQL can be cloned, and it is {url.get_backend_name()}.")

    def _check_is_not_real(self, stand_in: URL) -> None:
        real = {f"the real '{name}'": url for name, url in self._known.items() if url}
        for what, url in (real | {"the real store": Store(self._real.store).url}).items():
            if is_same_database(stand_in, url, self._real.root):
                raise BadInput(f"its stand-in is {what}.")

    def _refuse_real_paths(self) -> Iterator[str]:
        """Refuse each step that spells out where the real data is, since the copy's folder cannot contain it."""
        root = self._real.root
        files = [sqlite_file(url, root) for url in self._sqlite.values()]
        places = [*filter(None, files), *(root / name for name in self._plan.files if Path(name).parts)]
        real_paths = sorted({str(form) for path in places for form in (path, path.resolve())})
        for where, step in self._plan.steps:
            values = (REFERENCE.sub("", value) for value in step.env.values())
            text = " ".join([access_of(step).text, *values])
            if path := next((path for path in real_paths if path in text), None):
                yield f"{where} names the real {path}. Use a path from the workspace, or a stand-in."

    def _refuse_real_files_for_code(self) -> Iterator[str]:
        """Refuse each pattern that finds files outside the copy for code that may move or delete them."""
        has_code = any(access_of(step).runs_code for _, step in self._plan.steps)
        for where, step in self._plan.steps:
            access = access_of(step)
            waited_for = has_code and access.awaited_files
            split_by = step.partition and access.runs_code and step.partition.files
            if (pattern := waited_for or split_by) and pattern.startswith(("/", "~")):
                yield (
                    f"{where} would hand the real files at {pattern} to your code. Link their folder into the"
                    " workspace and name the link, so that they are copied; or add `rehearse: skip`."
                )


def _refusal(name: str, reason: str) -> str:
    return (
        f"the connection '{name}' cannot be isolated: {reason.removesuffix('.')}."
        f" Mend that, or name another database to use: `rehearsal: {{stand_ins: {{{name}: URL}}}}`."
    )


def _original(url: URL) -> "PostgresCloner":
    try:
        from chainflow.connections.postgres_clones import PostgresCloner
    except ImportError:
        raise BadInput("a clone needs psycopg, which comes with chainflow[postgres].") from None
    return PostgresCloner(url)


def _check_self_contained(original: "PostgresCloner") -> None:
    routines = ((name, external_access_in(source)) for name, source in original.routines())
    if exits := [
        *original.external_links(),
        *(f"{words} in the routine {name}" for name, words in routines if words),
    ]:
        raise BadInput(f"a clone would still reach the world through {listing(exits)}.")


def _copy_sqlite(url: URL, sandbox: Sandbox) -> URL:
    if (file := sqlite_file(url, sandbox.real.root)) is None:
        return url
    place = str(sandbox.copy(file))
    is_uri = "uri" in url.query and str(url.database).startswith("file:")
    return url.set(database=f"file:{quote(place)}" if is_uri else place)


def _clone_postgres(name: str, url: URL, cleanup: ExitStack, report_progress: Callable[[str], None]) -> URL:
    original = _original(url)

    @cleanup.callback
    def drop() -> None:
        try:
            original.drop_clone()
        except ChainflowError as error:
            report_progress(
                f"the clone of '{name}' is left: {error}. To remove it: DROP DATABASE {original.clone_name}"
            )

    report_progress(f"cloning '{name}' as {original.clone_name}")
    try:
        original.wait_until_free(report_progress)
        return original.clone()
    except DatabaseInUse:
        raise
    except ChainflowError as error:
        raise Refused(_refusal(name, str(error))) from None
