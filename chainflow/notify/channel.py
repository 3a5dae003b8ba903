"""Send one message through Apprise, and explain a failure. This module is slow to import."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import apprise

from chainflow.connections import secrets
from chainflow.notify.formatting import escaped, with_key
from chainflow.notify.notice import Notice
from chainflow.notify.recipients import Recipients
from chainflow.protocols.secrets import MissingSecret, masker
from chainflow.protocols.text import shortened

_TYPES = {"error": "failure", "critical": "failure"}
_TAKES_HEADERS = re.compile(r"(json|form|xml|mailto)s?://", re.IGNORECASE)
# A web address after a comma or a space is more likely the value of an option.
_BETWEEN_URLS = re.compile(r"[\s,]+(?!https?:)(?=[a-z0-9]+://)", re.IGNORECASE)
_URL = re.compile(r"(?P<scheme>\w+)://(?:[^/?]*@)?(?P<host>[^/?:]*)")
_OS_ERROR = re.compile(r"\[Errno -?\d+\] ([^'\")]+)|((?:Read )?timed out)")
_MIN_TOKEN_LENGTH = 6

_captured: ContextVar[list[logging.LogRecord] | None] = ContextVar("heard", default=None)


class DeliveryFailed(Exception):
    """Raised when some recipient did not get the message. The error's text holds no secret."""

    def __init__(self, reason: str, reached: Collection[str] = (), is_refused: bool = False) -> None:
        super().__init__(reason)
        # The recipients that have it, to be passed to the next `send`.
        self.reached = reached
        # Whether all the others were refused for good.
        self.is_refused = is_refused


def send(notice: Notice, key: str, written_url: str, root: Path, reached: Collection[str] = ()) -> None:
    """Send to the channel's recipients, except those already reached. Raises Undelivered."""
    try:
        urls = _BETWEEN_URLS.split(secrets.expand_url(written_url, root).strip())
    except MissingSecret as error:
        raise DeliveryFailed(str(error), reached) from None
    hidden = secrets.secrets_in([written_url], root)
    mask, mask_address = masker(hidden.union(*map(_tokens, urls))), masker(hidden)
    recipients = Recipients(key, reached)
    results = (_send_to(url, index, notice, key, recipients) for index, url in enumerate(urls))
    faults = [fault for fault in results if fault]
    refusals = {address: each for address, each in recipients.refusals.items() if not recipients.has(address)}
    reasons = [mask(fault) for fault in faults] + [
        f"the mail server refused {mask_address(address)}: {refusal.code} {mask(refusal.text)}"
        for address, refusal in refusals.items()
    ]
    if reasons:
        reason = shortened(" ".join("; ".join(reasons).split()), 500).rstrip(".") + "."
        if recipients.reached:
            reason += " The other recipients have the message."
        is_refused = not faults and all(refusal.is_permanent for refusal in refusals.values())
        raise DeliveryFailed(reason, recipients.reached, is_refused)


def _send_to(url: str, index: int, notice: Notice, key: str, recipients: Recipients) -> str | None:
    """Return what went wrong, if anything did besides a mail server's refusal of some addresses."""
    with _capturing_logs() as records:
        try:
            asset = apprise.AppriseAsset(app_id="chainflow", app_desc="chainflow", app_url="")
            if not (service := apprise.Apprise.instantiate(url, asset=asset, suppress_exceptions=False)):
                return _unusable(url)
            name, refused_before = (index, _service_id(service)), len(recipients.refusals)
            if recipients.has(name):
                return None
            with recipients.tracking(service, name):
                if _notify(service, notice, key, url):
                    recipients.add(name)
                    return None
        except Exception as error:  # Each of Apprise's many services has its own ways to fail.
            return str(error) or type(error).__name__
    is_explained = len(recipients.refusals) > refused_before and not _causes(records)
    return None if is_explained else _reason(records)


def _service_id(service: Any) -> list[str]:
    """Return an identifier that tells this URL from an edited one, whose batches may hold other recipients.

    It has no passwords, and is sorted because Apprise lists some recipients in a new order in each process.
    """
    return sorted(re.split(r"[/?&=,]|%2C", service.url(privacy=True)))


def _notify(service: Any, notice: Notice, key: str, url: str) -> bool:
    title, body = notice.title, notice.body
    if _TAKES_HEADERS.match(url):
        service.headers["Idempotency-Key"] = key
    else:
        title, body = with_key(service, title, body, key)
    # Left whole, a long message is refused for ever. Split, its parts could not be told apart in a retry.
    service.overflow_mode = apprise.OverflowMode.TRUNCATE
    kind = apprise.NotifyType(_TYPES.get(notice.level, notice.level))
    return bool(service.notify(notify_type=kind, **escaped(service, title, body)))


def _unusable(url: str) -> str:
    if re.match("https?://", url, re.IGNORECASE):
        return "Apprise knows no service at this address. For a webhook, write json:// for http://, jsons:// for https://"
    return (
        "Apprise cannot read this channel's URL. Write it like jsons://host/path,"
        " mailtos://user:${PASSWORD}@host?to=ops@example.com or slack://${TOKEN}"
    )


def _reason(records: list[logging.LogRecord]) -> str:
    """Build a reason from Apprise's log, which has the failure as a warning and its cause only at debug level."""
    warnings = [each.getMessage().rstrip(".") for each in records if each.levelno >= logging.WARNING]
    reason = ": ".join([*warnings[-1:], *_causes(records)][:2])
    return reason or "the service did not take the message, and gave no reason"


def _causes(records: list[logging.LogRecord]) -> list[str]:
    causes = []
    for record in records:
        if (cause := record.getMessage()).startswith("Socket Exception: "):
            plain = _OS_ERROR.search(cause)
            causes.append((plain[1] or plain[2]) if plain else cause.removeprefix("Socket Exception: "))
    return causes


def _tokens(url: str) -> set[str]:
    """Return the parts of a URL that may be a password: all but the scheme, a host name and the names of options."""
    start = _URL.match(url)
    parts = set(re.split(r"[?&][^=&]*=|[/:@?&]", url))
    if start:
        is_host = "." in start["host"] or start["host"] == "localhost"
        parts -= {start["scheme"], start["host"] if is_host else ""}
    return {form for part in parts for form in (part, unquote(part)) if len(part) >= _MIN_TOKEN_LENGTH}


@contextmanager
def _capturing_logs() -> Iterator[list[logging.LogRecord]]:
    """Collect what Apprise logs on this thread."""
    records: list[logging.LogRecord] = []
    token = _captured.set(records)
    try:
        yield records
    finally:
        _captured.reset(token)


def _capture_or_pass(record: logging.LogRecord) -> bool:
    """Keep the records about our messages from all log handlers, since they quote the channels' URLs."""
    if (records := _captured.get()) is None:
        return record.levelno >= logging.getLogger().getEffectiveLevel()
    records.append(record)
    return False


logging.getLogger("apprise").addFilter(_capture_or_pass)
logging.getLogger("apprise").setLevel(logging.DEBUG)
