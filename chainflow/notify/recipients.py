"""Keep track of which of a channel's recipients have a message, so that a retry goes only to the others."""

import hashlib
import smtplib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from email.utils import parseaddr
from typing import Any, NamedTuple

from apprise.plugins.email import base as apprise_mail


class Refusal(NamedTuple):
    """A mail server's answer about one address."""

    code: int
    text: str

    @property
    def is_permanent(self) -> bool:
        return self.code >= 500


class Recipients:
    """The recipients that have one message. They are kept as digests, since a channel's URL is never stored."""

    def __init__(self, message_key: str, reached: Collection[str]) -> None:
        self._message_key = message_key
        self.reached = set(reached)
        # The refusals in this attempt, by address.
        self.refusals: dict[str, Refusal] = {}

    def has(self, recipient: object) -> bool:
        return self._digest(recipient) in self.reached

    def add(self, recipient: object) -> None:
        self.reached.add(self._digest(recipient))

    @contextmanager
    def tracking(self, service: Any, name: object) -> Iterator[None]:
        """Make the service pass over the recipients that have the message, and record those that it reaches."""

        def mark_delivered(target: object, per_message: bool = False) -> None:
            if type(target) is not object:  # A bare object stands for the whole message.
                self.add((name, target))

        if not isinstance(service, apprise_mail.NotifyEmail):
            # A service calls these for each chat, number or batch.
            service.is_delivered = lambda target, per_message=False: self.has((name, target))
            service.mark_delivered = mark_delivered
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def _digest(self, recipient: object) -> str:
        return hashlib.sha256(ascii((self._message_key, recipient)).encode()).hexdigest()[:16]


_current: ContextVar[Recipients | None] = ContextVar("recipients", default=None)


class _MailConnection(apprise_mail.AppriseSMTPController):  # type: ignore[misc]
    """Sends to one address at a time. Apprise's own fails a mail as a whole, though its cc and bcc may have it."""

    def sendmail(self, from_addr: str, to_addrs: list[str], message: str) -> bool:
        if (recipients := _current.get()) is None:
            return bool(super().sendmail(from_addr, to_addrs, message))
        addresses = [parseaddr(each)[1] or each for each in to_addrs]
        for address in addresses:
            if recipients.has(address) or address in recipients.refusals:
                continue
            if refusal := self._send_to(address, from_addr, message):
                recipients.refusals[address] = refusal
            else:
                recipients.add(address)
        return all(map(recipients.has, addresses))

    def _send_to(self, address: str, sender: str, message: str) -> Refusal | None:
        text: bytes | str
        try:
            self._socket.sendmail(sender, [address], message)
        except smtplib.SMTPRecipientsRefused as error:
            code, text = error.recipients[address]
        except smtplib.SMTPDataError as error:
            code, text = error.smtp_code, error.smtp_error
        else:
            return None
        return Refusal(code, text if isinstance(text, str) else text.decode(errors="replace"))


apprise_mail.AppriseSMTPController = _MailConnection
