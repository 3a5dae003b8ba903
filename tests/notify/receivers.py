"""A webhook and a mail server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller


class Webhook:
    """It holds its port from the start, but refuses connections until `come_up`."""

    def __init__(self):
        self.posts = []
        # The status to answer a payload with.
        self.answer = lambda payload: 200
        self.may_answer = threading.Event()
        self.may_answer.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.server_bind()
        self._server.webhook = self
        self._is_up = False
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"json://{self.address}/hook"

    @property
    def titles(self):
        return [post["title"] for post in self.posts]

    def come_up(self):
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self._is_up = True
        return self

    def close(self):
        self.may_answer.set()
        if self._is_up:
            self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        webhook = self.server.webhook
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        webhook.posts.append(payload | {"key": self.headers["Idempotency-Key"], "path": self.path})
        webhook.may_answer.wait()
        self.send_response(webhook.answer(payload))
        self.end_headers()

    def log_message(self, *_):
        pass


class Mailbox:
    def __init__(self, port):
        self.mails = []
        self.recipients = []
        # The answers to addresses that it does not take.
        self.refusals = {}
        self.url = f"mailto://127.0.0.1:{port}?from=chainflow@example.com&to=ops@example.com"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        if "full@example.com" in envelope.rcpt_tos:
            return "552 Mailbox is full"
        self.recipients += envelope.rcpt_tos
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextmanager
def mail_server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    controller = Controller(Mailbox(port), hostname="127.0.0.1", port=port, server_hostname="localhost")
    controller.start()
    try:
        yield controller.handler
    finally:
        controller.stop()
