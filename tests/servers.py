"""Throwaway servers on loopback.

A server that is not installed skips its tests, or fails them if CHAINFLOW_TEST_SERVERS=required.
"""

import importlib.util
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from tests.project import eventually


def unavailable(why):
    if os.environ.get("CHAINFLOW_TEST_SERVERS") == "required":
        pytest.fail(f"{why}, and CHAINFLOW_TEST_SERVERS=required", pytrace=False)
    pytest.skip(why)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, port, password, spawn):
        self._address = f"postgres:{password}@127.0.0.1:{port}"
        self._spawn = spawn

    def start(self):
        self._process = self._spawn()
        eventually(lambda: self._process.poll() is not None or self.is_ready())
        return self._process.poll() is None

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def execute(self, statement):
        import psycopg

        with psycopg.connect(f"postgresql://{self._address}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def is_ready(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True

    def new_database(self):
        """The SQLAlchemy URL of an empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://{self._address}/{name}"


def _postgres_programs():
    # Debian keeps them off the PATH.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not (initdb := shutil.which("initdb") or (debian and debian[-1])):
        unavailable("PostgreSQL is not installed: there is no initdb")
    if not importlib.util.find_spec("psycopg"):
        unavailable("psycopg is not installed")
    return Path(initdb).resolve().parent


@contextmanager
def running_postgres(*, durable=False):
    programs, port, password = _postgres_programs(), free_port(), secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="chainflow-postgres-") as folder:
        options, log = {"cwd": folder, "stderr": subprocess.STDOUT}, Path(folder, "log")
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        initdb = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        Path(folder, "password").write_text(password)
        Path(folder, "password").chmod(0o644)
        settings = ["listen_addresses=127.0.0.1", f"port={port}", "unix_socket_directories="]
        settings += [] if durable else ["fsync=off"]
        with log.open("w") as output:
            made = subprocess.run([*initdb, "-A", "password", "--pwfile=password"], stdout=output, **options)
            assert made.returncode == 0, log.read_text()
            command = [programs / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
            server = Postgres(port, password, partial(subprocess.Popen, command, stdout=output, **options))
            try:
                assert server.start(), log.read_text()
                yield server
            finally:
                server.crash()


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database of the test's own."""
    url = postgres_server.new_database()
    yield url
    # At once, while its files are still in memory: all of them together take long to delete from the disk.
    postgres_server.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class MariaDB:
    def __init__(self, port):
        self._port = port

    def execute(self, statement):
        import pymysql

        with pymysql.connect(host="127.0.0.1", port=self._port, user="root") as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchall()

    def is_ready(self):
        import pymysql

        with suppress(pymysql.OperationalError):
            return self.execute("SELECT 1")

    def new_database(self):
        """The SQLAlchemy URL of an empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return f"mysql+pymysql://root@127.0.0.1:{self._port}/{name}"


def _mariadb_program(name):
    # Debian keeps the server in /usr/sbin, which is not on an ordinary user's PATH.
    if not (program := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        unavailable(f"MariaDB is not installed: there is no {name}")
    if not importlib.util.find_spec("pymysql"):
        unavailable("PyMySQL is not installed")
    return program


@contextmanager
def running_mariadb():
    install, serve, port = _mariadb_program("mariadb-install-db"), _mariadb_program("mariadbd"), free_port()
    with tempfile.TemporaryDirectory(prefix="chainflow-mariadb-") as folder:
        log = Path(folder, "log")
        settings = [
            "--no-defaults",
            f"--datadir={folder}/data",
            f"--user={pwd.getpwuid(os.geteuid()).pw_name}",
        ]
        settings += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        with log.open("w") as output:
            options = {"stdout": output, "stderr": subprocess.STDOUT}
            made = subprocess.run([install, *settings, "--auth-root-authentication-method=normal"], **options)
            assert made.returncode == 0, log.read_text()
            with subprocess.Popen([serve, *settings, *address], **options) as process:
                try:
                    server = MariaDB(port)
                    eventually(lambda: process.poll() is not None or server.is_ready())
                    assert process.poll() is None, log.read_text()
                    yield server
                finally:
                    process.kill()


@pytest.fixture(scope="session")
def mariadb_server():
    with running_mariadb() as server:
        yield server


@pytest.fixture
def mariadb_url(mariadb_server):
    """An empty database of the test's own."""
    return mariadb_server.new_database()
