"""Deliver attempts' ids to workers through Celery on Redis. A message may come twice, or never."""

import importlib.util
import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from queue import SimpleQueue
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from chainflow.connections.secrets import expand_url
from chainflow.definitions.fields import SETTINGS_FILE
from chainflow.definitions.settings import SettingsFile
from chainflow.protocols.errors import BadInput

logger = logging.getLogger("chainflow.broker")

DEFAULT_QUEUE = "default"
BROKER_VARIABLE = "CHAINFLOW_BROKER"
TASK = "chainflow.attempt"
_EXAMPLE = "redis://:${REDIS_PASSWORD}@host:6379/0"
_SOCKET_SECONDS = 5
_TRUST_ADVICE = (
    " If an authority of your own signed it, end the broker's URL with ?ssl_ca_certs=FILE."
    " The URL's host must be a name in the certificate."
)


class Broker:
    """The broker sends and receives on threads of its own, since Celery is slow to import and Redis may be down."""

    def __init__(self, settings: SettingsFile, root: Path) -> None:
        """Raise BadInput if the broker's URL is missing or wrong, or Celery is not installed."""
        self._url, self._lease = _url(settings, root), settings.lease
        self.label = self._url.split("://")[0] + "://" + urlsplit(self._url).netloc.rpartition("@")[2]
        if not (importlib.util.find_spec("celery") and importlib.util.find_spec("redis")):
            raise BadInput("workers need Celery. Install chainflow with its extra: chainflow[celery]")
        self._outgoing: SimpleQueue[tuple[str, str] | None] = SimpleQueue()

    def start_sending(self) -> None:
        threading.Thread(target=self._keep_sending, name="broker", daemon=True).start()

    def send(self, attempt_id: str, queue: str) -> None:
        """Queue the id for the sending thread, and return at once."""
        self._outgoing.put((attempt_id, queue))

    def close(self) -> None:
        self._outgoing.put(None)

    def consume(self, queues: Sequence[str], on_message: Callable[[str, str], None]) -> None:
        """Call `on_message` with each id and its queue, for ever. Nothing is fetched until it has returned."""
        app = _app(self._url, self._lease)
        app.set_current()

        def deliver(task: Any, attempt_id: object) -> None:
            on_message(str(attempt_id), task.request.delivery_info["routing_key"])

        app.task(deliver, name=TASK, bind=True, shared=False)
        standalone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
        # Without the event loop a message is acknowledged before `on_message` is called, however long that lasts.
        app.WorkController(
            queues=list(queues), pool_cls="solo", concurrency=1, use_eventloop=False, **standalone
        ).start()

    def _keep_sending(self) -> None:
        from kombu.exceptions import OperationalError
        from redis import RedisError

        was_down = False
        with _app(self._url, self._lease) as app:
            for attempt_id, queue in iter(self._outgoing.get, None):
                try:
                    app.send_task(TASK, [attempt_id], queue=queue, ignore_result=True)
                    was_down = False
                except (OperationalError, RedisError, OSError) as error:
                    if not was_down:
                        self._warn_unreachable(error)
                    was_down = True

    def _warn_unreachable(self, error: Exception) -> None:
        advice = _TRUST_ADVICE if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
        logger.warning("cannot reach the broker %s, so steps wait for it: %s%s", self.label, error, advice)


def _url(settings: SettingsFile, root: Path) -> str:
    written = os.environ.get(BROKER_VARIABLE) or settings.broker
    if not written:
        raise BadInput(
            f"workers need a broker. Set {BROKER_VARIABLE}, or in {SETTINGS_FILE}: broker: {_EXAMPLE}"
        )
    url = expand_url(written.strip(), root)
    with suppress(ValueError):
        parts = urlsplit(url)
        database = parts.path.strip("/") or "0"
        if (
            parts.scheme in ("redis", "rediss")
            and parts.hostname
            and parts.port != 0
            and database.isdecimal()
        ):
            return _with_verification(parts) if parts.scheme == "rediss" else url
    raise BadInput(f"the broker must be a Redis URL, like {_EXAMPLE}")


def _with_verification(url: SplitResult) -> str:
    """Have the server's certificate and name checked, unless the URL says otherwise. Celery would check neither."""
    options = dict(parse_qsl(url.query))
    written = options.get("ssl_cert_reqs", "required")
    options["ssl_cert_reqs"] = wanted = written.lower().removeprefix("cert_")
    if wanted not in ("required", "optional", "none"):
        raise BadInput(f"ssl_cert_reqs in the broker's URL must be required or none, but is '{written}'.")
    options.setdefault("ssl_check_hostname", "false" if wanted == "none" else "true")
    return url._replace(query=urlencode(options)).geturl()


def _app(url: str, lease: timedelta) -> Any:
    from celery import Celery

    app = Celery("chainflow", set_as_current=False, fixups=[])
    app.conf.update(
        # Not broker_url, which the CELERY_BROKER_URL of another application would override.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options={
            "global_keyprefix": "chainflow:",
            # It covers only the moment between taking a message and acknowledging it.
            "visibility_timeout": lease.total_seconds(),
            "socket_timeout": _SOCKET_SECONDS,
            "socket_connect_timeout": _SOCKET_SECONDS,
            "socket_keepalive": True,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_acks_late=False,
        task_ignore_result=True,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app
