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
    def __init__(self, program, folder, tls):
        import redis

        port, password = free_port(), secrets.token_hex(12)
        self.url = f"redis://:{password}@127.0.0.1:{port}/0"
        settings = {"bind": "127.0.0.1", "port": port, "requirepass": password, "save": "", "dir": folder}
        if tls:
            self.certificate, key = _self_signed_certificate(folder)
            self.url = self.url.replace("redis", "rediss", 1)
            settings |= {"port": 0, "tls-port": port, "tls-auth-clients": "no"}
            settings |= {"tls-cert-file": self.certificate, "tls-key-file": key}
        self.client = redis.Redis.from_url(self.url + (f"?ssl_ca_certs={self.certificate}" if tls else ""))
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


def _self_signed_certificate(folder):
    """Return the files of a certificate for 127.0.0.1 and of its key."""
    if not shutil.which("openssl"):
        unavailable("OpenSSL is not installed: there is no openssl")
    certificate, key = f"{folder}/certificate.pem", f"{folder}/key.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


@contextmanager
def running_redis(*, tls=False):
    if not (program := shutil.which("redis-server")):
        unavailable("Redis is not installed: there is no redis-server")
    if not importlib.util.find_spec("celery"):
        unavailable("Celery is not installed")
    with tempfile.TemporaryDirectory(prefix="chainflow-redis-") as folder:
        server = Redis(program, folder, tls)
        try:
            server.start()
            yield server
        finally:
            server.client.close()
            server.crash()
