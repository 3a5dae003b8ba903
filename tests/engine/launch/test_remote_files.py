import threading
from contextlib import contextmanager

import pytest

from chainflow.connections.file_servers.base import FileServerError
from chainflow.engine.launch import remote_files
from chainflow.protocols.file_urls import read_file_url


def test_once_a_server_has_used_up_a_restart_s_time_it_is_not_asked_again(monkeypatch):
    asked, answer = [], threading.Event()

    class SilentServers:
        @contextmanager
        def connect(self, url, verb):
            asked.append(url)
            yield answer.wait()

    monkeypatch.setattr(remote_files, "PATIENCE_SECONDS", 0.05)
    looks = remote_files.BriefLooks(SilentServers())
    for name in "abc":
        with pytest.raises(FileServerError, match="a restart waits only"):
            looks.take(read_file_url(f"sftp://127.0.0.1/{name}"), bool)
    answer.set()
    assert {url.path for url in asked} <= {"a"}
