"""Find out who sends a request, and turn away one that comes from nobody or from another site."""

from urllib.parse import urlencode

from flask import abort, g, request, session
from flask.typing import ResponseReturnValue

from chainflow.api.people.sessions import person_of_token
from chainflow.api.people.tokens import TOKEN_PREFIX
from chainflow.protocols.people import Person, Role
from chainflow.web.access import cookies
from chainflow.web.access.caller import is_api_request
from chainflow.web.access.shared_tokens import matches
from chainflow.web.access.sign_in import current_holder, sign_in_page, sign_in_with_token, store_context

PUBLIC_ENDPOINTS = (
    *("static", "monitoring.healthz"),
    *("access.sign_in", "access.to_provider", "access.from_provider"),
)


def authenticate() -> ResponseReturnValue | None:
    # A page elsewhere can point a name of its own at this address, but it cannot hide that name.
    if request.endpoint != "monitoring.healthz" and not g.site.address.accepts_host(request.host):
        abort(400, "This server does not answer to that name. To give it one: chainflow web --url URL")
    if request.endpoint in PUBLIC_ENDPOINTS:
        return None
    if is_api_request():
        _admit(_holder_of_bearer_token())
        return None
    if "token" in request.args:
        return sign_in_with_token(request.args["token"], _current_page())
    # Someone who is locked out for now can still end their session for good.
    if request.endpoint != "access.sign_out" or not cookies.read("session"):
        if (holder := current_holder()) is None:
            notice = "Your session has ended. Sign in again." if cookies.read("session") else None
            return sign_in_page(_current_page() if request.method == "GET" else "", notice)
        _admit(holder)
        if session.get("csrf") != cookies.form_secret():
            session["csrf"] = cookies.form_secret()
    if request.method not in ("GET", "HEAD", "OPTIONS"):
        _check_origin()
    return None


def _admit(holder: Person | Role) -> None:
    g.person, g.role = (holder, holder.role) if isinstance(holder, Person) else (None, holder)


def _holder_of_bearer_token() -> Person | Role:
    """Require a bearer token. A cookie counts for nothing here, so another site's page cannot use one."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    token = token.strip() if scheme.lower() == "bearer" else ""
    holder: Person | Role | None = g.site.tokens.role_of(token)
    if holder is None and token.startswith(TOKEN_PREFIX):
        with store_context() as context:
            holder = person_of_token(context, token, g.now)
        if holder is None:
            abort(
                401, "This token is unknown, has expired or was revoked, or its person has no role any more."
            )
    if holder is None:
        abort(401, "Send a token of this server, in the header 'Authorization: Bearer TOKEN'.")
    return holder


def _check_origin() -> None:
    is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if not is_ours or not matches(request.form.get("csrf", ""), cookies.form_secret()):
        abort(403, "This form is out of date, or came from another site, so nothing was done. Open it again.")


def _current_page() -> str:
    query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
    return request.base_url.removeprefix(request.root_url) + (f"?{query}" if query else "")
