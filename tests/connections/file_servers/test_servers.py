import hashlib
import os
import shutil
import socket
import threading
from pathlib import Path

import pytest

from chainflow.connections.file_servers import base, servers
from chainflow.connections.file_servers.base import FileServerError, ServerUnreachable
from chainflow.connections.file_servers.lookup import fetch, matching_files
from chainflow.connections.file_servers.servers import FileServers
from chainflow.protocols.file_urls import read_file_url
from chainflow.workspace.globs import matching_paths
from tests.relay import Relay


def connect(place, name="", **changes):
    settings = {key: str(value) for key, value in (place.settings | changes).items() if value}
    return FileServers({place.server: settings}).connect(read_file_url(f"{place.url}/{name}"), "read")


def path_of(place, name):
    return read_file_url(f"{place.url}/{name}").path


def failure(place, kind=FileServerError, **changes):
    with pytest.raises(FileServerError) as caught, connect(place, **changes) as server:
        server.stat(path_of(place, "a"))
    assert caught.type is kind
    return str(caught.value)


def test_patterns_match_as_they_do_on_disk_and_see_each_new_file(remote, tmp_path):
    def matches(pattern):
        with connect(remote) as server:
            top = path_of(remote, "")
            return [file.path.removeprefix(top) for file in matching_files(server, top + pattern)]

    assert matches("*.csv") == matches("no/*.csv") == matches("a.csv") == []
    for name in (
        "a.csv",
        "b [EU].csv",
        "b E.csv",
        ".hidden.csv",
        "d/a.csv",
        "d/e/f.csv",
        ".d/a.csv",
        "x.csv/y",
    ):
        remote.put(name, "1")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for pattern in ("*.csv", "a.csv", "b [EU].csv", "?/*.csv", "**/*.csv", "d/**", ".*", "x.csv", "*/a.csv"):
        on_disk = [name for name in matching_paths(pattern, tmp_path) if (tmp_path / name).is_file()]
        assert matches(pattern) == on_disk, pattern


def test_a_large_file_goes_up_and_down_in_parts(remote, tmp_path):
    (tmp_path / "big").write_bytes(content := os.urandom(2**20) * 8 + b"end")
    with connect(remote) as server:
        server.upload(tmp_path / "big", path_of(remote, "big"), "work")
        assert fetch(server, server.stat(path_of(remote, "big"))) == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("now", ["", "1", "12345"])
def test_a_file_that_changes_while_it_is_fetched_gives_no_hash(remote, now):
    remote.put("a", "123")
    with connect(remote) as server:
        seen = server.stat(path_of(remote, "a"))
        remote.put("a", now)
        assert fetch(server, seen) is None


def test_a_silent_server_is_given_up(remote, monkeypatch):
    monkeypatch.setattr(base, "TIMEOUT_SECONDS", 0.1)
    with Relay(remote.port) as relay:
        relay.state = "silent"
        assert "the server does not answer" in failure(remote.through(relay.port), ServerUnreachable)


def test_polls_share_one_login(sftp):
    with Relay(sftp.port) as relay:
        place = sftp.through(relay.port)
        for _ in range(3):
            with connect(place) as server:
                assert server.stat("no") is None
    assert relay.connections == 1


def test_a_host_key_is_never_taken_on_trust(sftp, sftp_server, tmp_path):
    said = failure(sftp, known_hosts=tmp_path / "none")
    assert f"add it: ssh-keyscan -p {sftp.port} 127.0.0.1 >> {tmp_path}/none" in said
    assert not (tmp_path / "none").exists()
    assert "It may be an impostor." in failure(sftp, known_hosts=sftp_server.known_hosts(sftp.port, "user"))
    known = Path(sftp.settings["known_hosts"]).read_text()
    (tmp_path / "revoked").write_text(f"{known}@revoked {known}")
    assert "host key is not in" in failure(sftp, known_hosts=tmp_path / "revoked")


def test_a_refused_login_is_no_outage(sftp, sftp_server):
    assert "does not let" in failure(sftp, key_file=sftp_server.home / "host")
    assert "its key_file nowhere is not there" in failure(sftp, key_file="nowhere")
    assert "the environment variable NO_PASSWORD is not set" in failure(sftp, password="${NO_PASSWORD}")


def test_a_plain_url_uses_the_user_s_ssh_folder(sftp, sftp_server, own_home):
    import paramiko

    (ssh := own_home / ".ssh").mkdir()
    shutil.copy(sftp_server.home / "user", ssh / "id_ed25519")
    host, key = Path(sftp.settings["known_hosts"]).read_text().split(" ", 1)
    (ssh / "known_hosts").write_text(
        f"@cert-authority *.example {key}{paramiko.HostKeys.hash_host(host)} {key}"
    )
    config = f"HostName 127.0.0.1\nPort {sftp.port}\nUser {sftp.settings['user']}\nUserKnownHostsFile {ssh}/known_hosts"
    (ssh / "config").write_text(f"Host localhost\n{config}")
    sftp.put("a", "123")
    url = read_file_url(f"sftp://localhost/~/{sftp.folder.name}/a")
    with FileServers().connect(url, "read") as server:
        assert server.stat(url.path).size == 3


def test_a_password_is_read_from_its_reference(sftp, sftp_server, monkeypatch):
    """OpenSSH would check it against an account of the system, so paramiko is the server here."""
    import paramiko

    class Login(paramiko.ServerInterface):
        def check_auth_password(self, user, password):
            return paramiko.AUTH_SUCCESSFUL if password == "p@ss/${w}:rd" else paramiko.AUTH_FAILED

        def check_channel_request(self, kind, number):
            return paramiko.OPEN_SUCCEEDED

    def serve():
        for _ in range(2):
            transport = paramiko.Transport(listener.accept()[0])
            transport.add_server_key(paramiko.Ed25519Key(filename=str(sftp_server.home / "host")))
            transport.set_subsystem_handler("sftp", paramiko.SFTPServer, paramiko.SFTPServerInterface)
            transport.start_server(threading.Event(), Login())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        place, login = sftp.through(listener.getsockname()[1]), {"key_file": None, "password": "${PW}"}
        monkeypatch.setenv("PW", "wrong one")
        assert "does not let" in failure(place, **login)
        monkeypatch.setenv("PW", "p@ss/${w}:rd")
        with connect(place, **login) as server:
            assert server.has_answered


def test_a_file_is_replaced_on_a_server_without_openssh_s_rename(sftp, sftp_server, tmp_path):
    sftp.put("a", "old")
    (tmp_path / "a").write_text("new")
    with connect(sftp.through(sftp_server.plain_port)) as server:
        server.upload(tmp_path / "a", path_of(sftp, "a"), "work")
    assert (sftp.names(), sftp.get("a")) == (["a"], b"new")


def test_a_plain_url_uses_the_aws_variables_and_a_missing_bucket_is_no_missing_file(s3, monkeypatch):
    def stat(url):
        with FileServers().connect(read_file_url(url), "read") as server:
            return server.stat("a")

    s3.put("a", "123")
    with pytest.raises(FileServerError, match="there are no credentials"):
        stat(f"{s3.url}/a")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    assert stat(f"{s3.url}/a").size == 3
    with pytest.raises(FileServerError, match="NoSuchBucket"):
        stat("s3://no-such-bucket/a")


def test_a_missing_extra_comes_with_its_install_line(sftp, monkeypatch):
    monkeypatch.setattr(servers, "find_spec", lambda name: None)
    assert failure(sftp, user="new").endswith("In chainflow's folder, run: pip install '.[sftp]'")


def test_settings_go_by_server_and_then_by_user():
    known = FileServers({"sftp://Bank:22": {"user": "any"}, "sftp://ann@bank": {"user": "ann"}})
    urls = ("sftp://bank/a", "SFTP://ann@bank:22/a", "sftp://bob@bank/a", "sftp://bank:2222/a", "s3://bank/a")
    found = [known.settings_for(read_file_url(url)).get("user") for url in urls]
    assert found == ["any", "ann", "any", None, None]
