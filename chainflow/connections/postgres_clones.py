"""Copy a PostgreSQL database into a new one on the same server.

It goes through pg_dump, since CREATE DATABASE ... TEMPLATE would shut everybody out of the real database.
"""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from sqlalchemy import URL
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from chainflow.connections.clone_locks import LOCK_WAIT_SECONDS
from chainflow.connections.locations import CONNECT_SECONDS
from chainflow.connections.postgres_locks import POLL_SECONDS, DumpGuard
from chainflow.protocols.errors import ChainflowError

PREFIX = "chainflow_rehearsal_"
_DUMP_LOCK_MILLISECONDS = 15_000
_LEFT_OUT = ("owner", "privileges", "comments", "tablespaces", "publications", "subscriptions")
_EXTERNAL_LINKS = """
    SELECT 'the foreign server ' || srvname FROM pg_foreign_server
    UNION ALL
    SELECT 'the extension ' || extname FROM pg_extension
    WHERE extname IN ('dblink', 'http', 'pg_net', 'pg_cron', 'pglogical', 'citus', 'aws_s3', 'aws_lambda')
    UNION ALL
    SELECT 'the language ' || lanname FROM pg_language WHERE lanispl AND NOT lanpltrusted"""
_ROUTINES = """
    SELECT p.proname, pg_get_functiondef(p.oid) FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE n.nspname NOT IN ('pg_catalog', 'information_schema') AND p.prokind IN ('f', 'p') AND NOT EXISTS
        (SELECT FROM pg_depend d WHERE d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e')"""
# As JSON, since the columns differ between versions.
_LOCALE = """
    SELECT pg_encoding_to_char(encoding), to_jsonb(d) FROM pg_database d WHERE datname = current_database()"""
_OWN_SETTINGS = "SELECT name FROM pg_settings WHERE source IN ('database', 'database user')"


class CannotClone(ChainflowError):
    """The database could not be copied. The message is the server's or the program's own."""


class PostgresCloner:
    """Inspects one real database, and creates and drops its clone."""

    def __init__(self, url: URL) -> None:
        self._url = url
        arguments = PGDialect_psycopg().create_connect_args(url)[1]  # type: ignore[no-untyped-call]
        self._arguments: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS, **arguments}
        self.clone_name = PREFIX + secrets.token_hex(6)

    def external_links(self) -> list[str]:
        """List what would let a clone reach other databases or the network."""
        with self._session() as real:
            return [name for (name,) in real.execute(_EXTERNAL_LINKS)]

    def wait_until_free(self, report_progress: Callable[[str], None]) -> None:
        """Wait a short while for the locks that would hold a dump up. Raises DatabaseInUse."""
        with self._session() as real:
            DumpGuard(real, self.clone_name).wait_until_free(report_progress)

    def routines(self) -> list[tuple[str, str]]:
        """Return the name and the source of each of the user's own functions and procedures."""
        with self._session() as real:
            # Showing a routine's body may need a lock on the tables in it.
            real.execute(f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'")
            return real.execute(_ROUTINES).fetchall()

    def clone(self) -> URL:
        """Create the clone and return its URL. Call `drop_clone` afterwards, even if this raises."""
        for program in ("pg_dump", "pg_restore"):
            if not shutil.which(program):
                raise CannotClone(f"{program} is not on the PATH")
        name = sql.Identifier(self.clone_name)
        with self._session() as real:
            real.execute(sql.SQL("CREATE DATABASE {} TEMPLATE template0 {}").format(name, _locale(real)))
            real.execute(sql.SQL("REVOKE ALL ON DATABASE {} FROM PUBLIC").format(name))
            for (setting,) in real.execute(_OWN_SETTINGS).fetchall():
                copy_setting = sql.SQL("ALTER DATABASE {} SET {} FROM CURRENT")
                real.execute(copy_setting.format(name, sql.Identifier(setting)))
        with self._session(dbname=self.clone_name) as clone, self._session() as real:
            # A connection pooler may send every name to one database.
            if clone.execute("SELECT current_database()").fetchone() != (self.clone_name,):
                raise CannotClone("its address leads to one database, whichever is asked for")
            self._fill_clone(DumpGuard(real, self.clone_name))
            # A dump holds no statistics, and without them queries are planned unlike the real ones.
            clone.execute("ANALYZE")
        return self._url.difference_update_query(["dbname"]).set(database=self.clone_name)

    def drop_clone(self) -> None:
        with self._session() as real:
            name = sql.Identifier(self.clone_name)
            real.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(name))

    @contextmanager
    def _session(self, **changes: Any) -> Iterator[psycopg.Connection[Any]]:
        try:
            with psycopg.connect(autocommit=True, **self._arguments | changes) as session:
                yield session
        except psycopg.Error as error:
            raise CannotClone(str(error).strip().partition("\n")[0]) from None

    def _fill_clone(self, guard: DumpGuard) -> None:
        # The password stays off the command line, which other users can read.
        arguments = dict(self._arguments)
        password = arguments.pop("password", None)
        env = os.environ | ({"PGPASSWORD": password} if password else {})
        source = make_conninfo(**arguments | {"application_name": self.clone_name})
        target = make_conninfo(**arguments | {"dbname": self.clone_name})
        dump = ["pg_dump", "--no-password", "--format=custom", "--compress=0", "--dbname", source]
        # The server keeps to this even if we are killed.
        dump.append(f"--lock-wait-timeout={_DUMP_LOCK_MILLISECONDS}")
        restore = ["pg_restore", "--no-password", "--exit-on-error", "--dbname", target]
        with tempfile.TemporaryFile() as errors, ExitStack() as running:

            def start(command: list[str], **pipes: Any) -> subprocess.Popen[bytes]:
                process = running.enter_context(subprocess.Popen(command, env=env, stderr=errors, **pipes))
                running.callback(process.kill)
                return process

            running.callback(guard.end_dump)
            dumping = start(dump, stdout=subprocess.PIPE)
            restoring = start([*restore, *(f"--no-{kind}" for kind in _LEFT_OUT)], stdin=dumping.stdout)
            assert dumping.stdout is not None
            dumping.stdout.close()
            while dumping.poll() is None:
                guard.check()
                with suppress(subprocess.TimeoutExpired):
                    dumping.wait(POLL_SECONDS)
            if restoring.wait() or dumping.wait():
                errors.seek(0)
                raise CannotClone(errors.readline().decode(errors="replace").strip() or "the copy broke off")


def _locale(real: psycopg.Connection[Any]) -> sql.Composed:
    """Return the options of CREATE DATABASE that make text sort as it does in the real database."""
    ((encoding, row),) = real.execute(_LOCALE)
    options = {"ENCODING": encoding, "LC_COLLATE": row["datcollate"], "LC_CTYPE": row["datctype"]}
    if provider := {"i": "icu", "b": "builtin"}.get(row.get("datlocprovider")):
        locale = row.get("datlocale") or row["daticulocale"]
        options |= {"LOCALE_PROVIDER": provider, f"{provider.upper()}_LOCALE": locale}
    return sql.SQL(" ").join(sql.SQL(key + " {}").format(value) for key, value in options.items())
