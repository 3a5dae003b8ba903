"""Serve the application with waitress."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from dataclasses import replace

import waitress

from chainflow.api.context import Context
from chainflow.protocols.errors import BadInput
from chainflow.web.access import Tokens
from chainflow.web.address import Address
from chainflow.web.app import Site, create_app
from chainflow.workspace.folder import Folder

THREADS = 8
LARGEST_REQUEST = 2**20


def serve(
    folder: Folder, address: Address, announce: Callable[[Site], None], *, shared_tokens: bool = True
) -> None:
    """Serve until Ctrl-C or SIGTERM. `announce` is called once the port is ours."""
    tokens = Tokens.pop_from(os.environ)
    context = Context(folder)
    context.open_store().close()
    if not shared_tokens:
        tokens, settings = Tokens({}), context.workspace.settings.spec
        if not (settings.people or settings.sign_in):
            raise BadInput(
                "without the shared tokens nobody could sign in. Add 'people' or 'sign_in' to chainflow.yaml first."
            )
    with _listen(address) as listener:
        site = Site(folder, replace(address, port=listener.getsockname()[1]), tokens)
        server = waitress.create_server(
            create_app(site),
            sockets=[listener],
            threads=THREADS,
            ident="chainflow",
            url_prefix=address.prefix,
            url_scheme="https" if address.is_encrypted else "http",
            max_request_body_size=LARGEST_REQUEST,
        )
        # A request that waits its turn for a moment is not worth a warning.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        announce(site)
        server.run()


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except (OSError, TypeError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise BadInput(
            f"cannot listen on port {address.port} of {address.host}: {why}. Choose another --port or --host."
        ) from None
