"""Serve a workspace to a browser from this process, which spares each test the start of `chainflow web`."""

import socket
import threading
from contextlib import ExitStack
from functools import partial

import waitress
from waitress import wasyncore

from chainflow.web.address import Address
from tests.browser import watched_page
from tests.web.site import TOKENS, Site


class Visits(ExitStack):
    """Call it for a page that is signed in."""

    def __init__(self, browser, project, compiled_templates):
        super().__init__()
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        app = Site(project, Address("127.0.0.1", port)).app
        app.jinja_env.bytecode_cache = compiled_templates
        self.home, self._browser, self._channels = f"http://127.0.0.1:{port}/", browser, {}
        self._server = waitress.create_server(app, self._channels, sockets=[listener], threads=2)
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()
        self.callback(self.stop_server)

    def __call__(self, role, path="", **options):
        page = self.enter_context(watched_page(self._browser, self.home, **options))
        page.goto(f"{self.home}{path}?token={TOKENS[role]}")
        assert page.url == self.home + path
        return page

    def stop_server(self):
        if self._thread.is_alive():
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(partial(wasyncore.close_all, self._channels))
            self._thread.join()
