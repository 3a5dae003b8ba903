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
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

import psutil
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

    def new_database(self, template="template1"):
        """The SQLAlchemy URL of an empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return f"postgresql+psycopg://{self._address}/{name}"

    def new_store(self):
        """The URL of a copy of an empty store, which is quicker to make than by the migrations."""
        return self.new_database(self._empty_store)

    def drop(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    @cached_property
    def _empty_store(self):
        from chainflow.store.database import Store

        Store.open(url := self.new_database()).close()
        return url.rpartition("/")[2]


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
    postgres_server.drop(url)


@pytest.fixture
def postgres_store(postgres_server):
    """An empty store of the test's own."""
    url = postgres_server.new_store()
    yield url
    postgres_server.drop(url)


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


def _is_listening(port):
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextmanager
def _serving(command, port, log):
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent) as process,
    ):
        try:
            eventually(lambda: process.poll() is not None or _is_listening(port))
            assert process.poll() is None, log.read_text()
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in (*psutil.Process(process.pid).children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


class SftpPlace:
    """An empty folder on the SFTP server. `settings` is its entry under `file_servers`."""

    def __init__(self, server, port):
        self._server, self.port = server, port
        self.folder = Path(tempfile.mkdtemp(dir=server.home))
        self.server = f"sftp://127.0.0.1:{port}"
        self.url = f"{self.server}{self.folder}"
        self.settings = {
            "user": pwd.getpwuid(os.geteuid()).pw_name,
            "key_file": str(server.home / "user"),
            "known_hosts": str(server.known_hosts(port)),
        }

    def through(self, port):
        """The same folder, by way of another port."""
        other = SftpPlace(self._server, port)
        other.folder, other.url = self.folder, f"{other.server}{self.folder}"
        return other

    def put(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def get(self, name):
        return (self.folder / name).read_bytes()

    def names(self):
        return sorted(str(file.relative_to(self.folder)) for file in self.folder.rglob("*") if file.is_file())


class OpenSsh:
    def __init__(self, home):
        self.home, self.port = home, free_port()
        # On this port it lacks OpenSSH's own rename, as other makers' servers do.
        self.plain_port = free_port()

    def known_hosts(self, port, key="host"):
        file = self.home / f"known-{key}-{port}"
        file.write_text(f"[127.0.0.1]:{port} {(self.home / f'{key}.pub').read_text()}")
        return file

    def new_place(self):
        return SftpPlace(self, self.port)


@contextmanager
def running_sftp():
    if not (sshd := shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin")):
        unavailable("OpenSSH's server is not installed: there is no sshd")
    if not importlib.util.find_spec("paramiko"):
        unavailable("paramiko is not installed")
    if os.geteuid() == 0:  # Its service would have made this.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="chainflow-sftp-") as folder:
        server = OpenSsh(home := Path(folder))
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
        (home / "config").write_text(f"""
            ListenAddress 127.0.0.1:{server.port}
            ListenAddress 127.0.0.1:{server.plain_port}
            HostKey {home}/host
            AuthorizedKeysFile {home}/user.pub
            PidFile none
            StrictModes no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            DisableForwarding yes
            Subsystem sftp internal-sftp
            Match LocalPort {server.plain_port}
            ForceCommand internal-sftp -P posix-rename
            Match LocalPort {server.port}
            ForceCommand internal-sftp -d {home}
        """)
        with _serving([sshd, "-D", "-e", "-f", home / "config"], server.port, home / "log"):
            yield server


class S3Place:
    """An empty bucket on the S3 server. `settings` is its entry under `file_servers`."""

    def __init__(self, client, bucket, port):
        self._client, self._bucket, self.port = client, bucket, port
        self.server = self.url = f"s3://{bucket}"
        self.settings = {
            "endpoint": f"http://127.0.0.1:{port}",
            "access_key": "test",
            "secret_key": "${S3_SECRET}",
        }

    def through(self, port):
        return S3Place(self._client, self._bucket, port)

    def put(self, name, content):
        self._client.put_object(Bucket=self._bucket, Key=name, Body=content)

    def get(self, name):
        return self._client.get_object(Bucket=self._bucket, Key=name)["Body"].read()

    def names(self):
        return [each["Key"] for each in self._client.list_objects_v2(Bucket=self._bucket).get("Contents", ())]


class Moto:
    def __init__(self, port):
        import boto3

        self.port, self.endpoint = port, f"http://127.0.0.1:{port}"
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
        self._client = boto3.client("s3", endpoint_url=self.endpoint, **keys)
        # With these, nothing can be aimed at Amazon or at a metadata address.
        self.environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.endpoint,
            "S3_SECRET": "wJalrXUtnFEMI-made-up",
        }

    def new_place(self):
        self._client.create_bucket(Bucket=(bucket := f"test-{secrets.token_hex(6)}"))
        return S3Place(self._client, bucket, self.port)


@contextmanager
def running_s3():
    if not (importlib.util.find_spec("moto") and importlib.util.find_spec("s3fs")):
        unavailable("moto and s3fs are not both installed")
    with tempfile.TemporaryDirectory(prefix="chainflow-s3-") as folder:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port := free_port())]
        with _serving(command, port, Path(folder, "log")):
            yield Moto(port)


@pytest.fixture(scope="session")
def sftp_server():
    with running_sftp() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with running_s3() as server:
        yield server


@pytest.fixture
def own_home(monkeypatch, tmp_path_factory):
    """An empty home, and none of the keys of whoever runs the tests."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "SSH_AUTH"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
    return home


@pytest.fixture
def sftp(own_home, sftp_server):
    return sftp_server.new_place()


@pytest.fixture
def s3(own_home, s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server.new_place()


@pytest.fixture(params=["sftp", "s3"])
def remote(request):
    """An empty place on each kind of file server."""
    return request.getfixturevalue(request.param)
