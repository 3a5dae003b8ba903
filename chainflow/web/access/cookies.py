"""Keep the two cookies of signing in: that of a session, and that of a visit to the provider.

Neither depends on a key of one server, so each holds on every server of a store, and after a restart.
"""

from typing import Literal

from flask import Response, g, request

from chainflow.api.people.tokens import digest_of

Purpose = Literal["session", "provider"]


def read(purpose: Purpose) -> str:
    return request.cookies.get(_name(purpose), "")


def write(response: Response, purpose: Purpose, value: str | None) -> None:
    """Set a cookie until the browser is closed, or with None remove it."""
    address = g.site.address
    response.set_cookie(
        _name(purpose),
        value or "",
        max_age=None if value else 0,
        path=address.prefix or "/",
        secure=address.is_encrypted,
        httponly=True,
        # A strict one would not come back from the provider, or with a link in a message.
        samesite="Lax",
    )


def form_secret() -> str:
    """Return what the forms of this session carry. A page elsewhere cannot work it out."""
    return digest_of(f"form {read('session')}")


def _name(purpose: Purpose) -> str:
    # Browsers share cookies between the ports of a host.
    address = g.site.address
    return f"chainflow-{purpose}-{(address.public.port or 0) if address.public else address.port}"
