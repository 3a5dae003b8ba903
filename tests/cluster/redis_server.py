"""Run a throwaway Redis on loopback."""

import importlib.util
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress

from tests.project import eventually
from tests.servers import free_port, unavailable


class Redis:
    def __init__(self, program, folder):
        import redis

        port, password = free_port(), secrets.token_hex(12)
        self.url = f"redis://:{password}@127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url)
        settings = {"bind": "127.0.0.1", "port": port, "requirepass": password, "save": "", "dir": folder}
        self._command = [
            program,
            *(str(word) for name, value in settings.items() for word in (f"--{name}", value)),
        ]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(lambda: self._process.poll() is not None or self._is_ready())
        assert self._process.poll() is None

    def crash(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        import redis

        with suppress(redis.ConnectionError):
            return self.client.ping()


@contextmanager
def running_redis():
    if not (program := shutil.which("redis-server")):
        unavailable("Redis is not installed: there is no redis-server")
    if not importlib.util.find_spec("celery"):
        unavailable("Celery is not installed")
    with tempfile.TemporaryDirectory(prefix="chainflow-redis-") as folder:
        server = Redis(program, folder)
        try:
            server.start()
            yield server
        finally:
            server.client.close()
            server.crash()
