"""Decide who may look and who may act. This server starts commands, so every request is checked here first."""

import hashlib
import hmac
import secrets
from collections.abc import MutableMapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self
from urllib.parse import urlencode

from flask import Blueprint, Response, abort, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from chainflow.api.context import Context
from chainflow.protocols.errors import BadInput

SHORTEST_TOKEN = 16

_PUBLIC_ENDPOINTS = ("static", "monitoring.healthz", "access.sign_in")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}

routes = Blueprint("access", __name__)


class Role(StrEnum):
    """Says what a token allows: a viewer can look, and an operator can also act."""

    VIEWER = "viewer"
    OPERATOR = "operator"

    @property
    def variable(self) -> str:
        return f"CHAINFLOW_WEB_{self.name}_TOKEN"


@dataclass(frozen=True)
class Tokens:
    """Holds the secret token of each role."""

    by_role: dict[Role, str]
    # These came from the environment, so whoever started the server has them already.
    given: frozenset[Role] = frozenset()

    @classmethod
    def pop_from(cls, environment: MutableMapping[str, str]) -> Self:
        """Remove the tokens from the environment, so that no step inherits them, and generate any that is missing."""
        given = {role: token for role in Role if (token := environment.pop(role.variable, "").strip())}
        for role, token in given.items():
            if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
                raise BadInput(
                    f"{role.variable} must be {SHORTEST_TOKEN} or more ASCII characters."
                    " To make one: openssl rand -hex 24"
                )
        if len(set(given.values())) < len(given):
            raise BadInput(
                f"{Role.VIEWER.variable} and {Role.OPERATOR.variable} are the same, so viewers could act."
                " Change one of them."
            )
        return cls({role: given.get(role) or secrets.token_urlsafe(24) for role in Role}, frozenset(given))

    def role_of(self, token: str) -> Role | None:
        return next((role for role, known in self.by_role.items() if _matches(token.strip(), known)), None)

    @property
    def signing_key(self) -> bytes:
        """Derive the cookie key from both tokens, so a viewer cannot sign, and a new token signs everybody out."""
        return hashlib.sha256("\0".join(self.by_role.values()).encode()).digest()


def is_api_request() -> bool:
    return request.path.startswith(("/api/", "/metrics", "/healthz"))


def api_context() -> Context:
    """Return the context for a use case: this server's workspace, and the role that the request has."""
    user = f"{'web-api' if is_api_request() else 'web'}:{g.role}"
    if request.method == "POST":
        return Context(g.site.folder, user)
    if "context" not in g:
        g.context = g.server.context(user)
    context: Context = g.context
    return context


def require_operator() -> None:
    if g.role is not Role.OPERATOR:
        abort(403, "A viewer's token can look, but not act. This needs the operator's token.")


@routes.before_app_request
def authenticate() -> ResponseReturnValue | None:
    # A page elsewhere can point a name of its own at this address, but it cannot hide that name.
    if request.endpoint != "monitoring.healthz" and not g.site.address.accepts_host(request.host):
        abort(400, "This server does not answer to that name. To give it one: chainflow web --url URL")
    if request.endpoint in _PUBLIC_ENDPOINTS:
        return None
    if is_api_request():
        _authenticate_bearer()
    elif "token" in request.args:
        return _begin_session(request.args["token"], _current_page())
    elif "role" not in session:
        return _sign_in_page(_current_page() if request.method == "GET" else "")
    else:
        g.role = Role(session["role"])
    if request.method not in ("GET", "HEAD", "OPTIONS") and not is_api_request():
        _check_origin()
    return None


@routes.after_app_request
def add_security_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


@routes.route("/sign-in", methods=["GET", "POST"])
def sign_in() -> ResponseReturnValue:
    if request.method == "GET":
        return _sign_in_page("")
    return _begin_session(request.form.get("token", ""), request.form.get("next", ""))


@routes.post("/sign-out")
def sign_out() -> ResponseReturnValue:
    session.clear()
    return redirect(url_for("access.sign_in"), 303)


def _authenticate_bearer() -> None:
    """Require a bearer token. A cookie counts for nothing here, so another site's page cannot use one."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    g.role = g.site.tokens.role_of(token) if scheme.lower() == "bearer" else None
    if g.role is None:
        abort(401, "Send a token of this server, in the header 'Authorization: Bearer TOKEN'.")


def _check_origin() -> None:
    is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if not is_ours or not _matches(request.form.get("csrf", ""), session["csrf"]):
        abort(403, "This form is out of date, or came from another site, so nothing was done. Open it again.")


def _begin_session(token: str, page: str) -> ResponseReturnValue:
    """Sign in with a token, and redirect so that it leaves the address bar."""
    if (role := g.site.tokens.role_of(token)) is None:
        return _sign_in_page(page, is_wrong=True)
    session.update(role=role.value, csrf=session.get("csrf") or secrets.token_urlsafe(24))
    inside = page.lstrip("/\\") if page.isprintable() else ""
    return redirect(url_for("pages.overview") + inside, 303)


def _sign_in_page(page: str, *, is_wrong: bool = False) -> ResponseReturnValue:
    return render_template("sign_in.html", page=page, is_wrong=is_wrong), 401


def _current_page() -> str:
    query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
    return request.base_url.removeprefix(request.root_url) + (f"?{query}" if query else "")


def _matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
