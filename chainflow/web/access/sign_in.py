"""Sign in with a token or through the provider, and sign out."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from flask import (
    Blueprint,
    Response,
    abort,
    g,
    make_response,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue

from chainflow.api.context import Context
from chainflow.api.people import sessions, shared_sessions
from chainflow.api.people.sessions import PeopleUnknown
from chainflow.api.people.tokens import TOKEN_PREFIX
from chainflow.definitions.sign_in import SignIn
from chainflow.protocols.errors import ChainflowError, Refused, StoreError
from chainflow.protocols.people import Person, Role
from chainflow.web.access import cookies

# With this much of an address, the cookie that goes to the provider and back stays under a browser's 4 KiB.
LONGEST_PAGE = 2000

routes = Blueprint("access", __name__)
logger = logging.getLogger(__name__)


@routes.route("/sign-in", methods=["GET", "POST"])
def sign_in() -> ResponseReturnValue:
    if request.method != "POST":
        return sign_in_page("")
    return sign_in_with_token(request.form.get("token", ""), request.form.get("next", ""))


@routes.get("/sign-in/provider")
def to_provider() -> ResponseReturnValue:
    """Send the browser to the provider. A link leads here, since the policy lets no form end on another site."""
    from chainflow.web.access import provider

    page = request.args.get("next", "")
    page = page if len(ascii(page)) <= LONGEST_PAGE else ""
    try:
        url, visit = provider.begin(_provider(), g.site.folder.root, _own_url("access.from_provider"), page)
    except provider.SignInFailed as error:
        return sign_in_page(page, str(error), error.status)
    response = make_response(redirect(url, 303))
    cookies.write(response, "provider", visit)
    return response


@routes.get("/sign-in/callback")
def from_provider() -> ResponseReturnValue:
    from chainflow.web.access import provider

    settings, root, page = _provider(), g.site.folder.root, ""
    try:
        visit = provider.read_visit(settings, root, cookies.read("provider"), request.args.get("state", ""))
        page = visit.page
        claims = provider.finish(settings, root, visit, request.args)
        with store_context() as context:
            response = _enter(sessions.begin_provider_session(context, settings, claims, g.now), page)
    except provider.SignInFailed as error:
        return sign_in_page(page, str(error), error.status)
    except Refused as error:
        response = make_response(sign_in_page(page, str(error), 403))
    cookies.write(response, "provider", None)
    return response


@routes.post("/sign-out")
def sign_out() -> ResponseReturnValue:
    if _end_session():
        response = make_response(redirect(url_for("access.sign_in"), 303))
    else:
        notice = "Signed out here. The store could not record that, so a copy of the cookie would still work."
        response = make_response(sign_in_page("", notice, 503))
    cookies.write(response, "session", None)
    return response


def current_holder() -> Person | Role | None:
    """Return the person or the shared token's role whose session the request has."""
    if not (cookie := cookies.read("session")):
        return None
    with store_context() as context:
        role = shared_sessions.role_of(context, cookie, g.site.tokens.key, g.now)
        return role or sessions.person_of_session(context, cookie, g.now)


def sign_in_with_token(token: str, page: str) -> ResponseReturnValue:
    """Sign in with a shared or a personal token, and redirect so that it leaves the address bar."""
    token, tokens = token.strip(), g.site.tokens
    if role := tokens.role_of(token):
        g.server.store_watch.check_exists()
        # To open the link again must not spoil a form in another tab.
        with suppress(PeopleUnknown):
            if current_holder() is role:
                return _redirect_inside(page)
        return _enter(shared_sessions.begin(role, tokens.key, g.now), page)
    if not token.startswith(TOKEN_PREFIX):
        why = "It may have been restarted since." if tokens.by_role else "It takes only personal ones."
        return sign_in_page(page, f"That is not a token of this server. {why}")
    with store_context() as context:
        cookie = sessions.begin_token_session(context, token, g.now)
    if cookie is None:
        return sign_in_page(
            page, "That token is unknown, has expired or was revoked, or its person has no role."
        )
    return _enter(cookie, page)


def sign_in_page(page: str, notice: str | None = None, status: int = 401) -> ResponseReturnValue:
    provider_host = provider_link = None
    has_people = False
    try:
        settings = sessions.sign_in_settings(g.server.store_context())
    except PeopleUnknown as error:
        # Where the shared tokens work, the mistake may be of no concern to whoever comes.
        notice = notice or (None if g.site.tokens.by_role else str(error))
    else:
        has_people = bool(settings.people)
        if settings.sign_in:
            provider_host = urlsplit(settings.sign_in.issuer).hostname
            provider_link = _own_url("access.to_provider", next=page or None)
    return render_template(
        "sign_in.html",
        page=page,
        notice=notice,
        has_people=has_people,
        provider_host=provider_host,
        provider_link=provider_link,
    ), status


@contextmanager
def store_context() -> Iterator[Context]:
    """Give a context in which to look somebody up. What is wrong with the store is told only to those who were in."""
    try:
        g.server.store_watch.check_exists()
        yield g.server.store_context()
    except StoreError as error:
        if session.get("csrf") == cookies.form_secret():
            raise
        logger.warning("cannot tell who is asking: %s", error)
        raise StoreError(
            "the store does not answer. The terminal of `chainflow web` has the details."
        ) from None


def _provider() -> SignIn:
    if (settings := sessions.sign_in_settings(g.server.store_context()).sign_in) is None:
        abort(404, "This server has no provider to sign in with. chainflow.yaml would name it, as 'sign_in'.")
    return settings


def _enter(cookie: str, page: str) -> Response:
    """Give the browser a new session in place of any that it has, and lead it to the page."""
    _end_session()
    response = _redirect_inside(page)
    cookies.write(response, "session", cookie)
    return response


def _end_session() -> bool:
    """End the request's session, if it has one. Return False if the store could not be told."""
    session.clear()
    try:
        if cookie := cookies.read("session"):
            with store_context() as context:
                shared_sessions.end(context, cookie, g.site.tokens.key, g.now)
                sessions.end_session(context, cookie, g.now)
    except ChainflowError as error:
        logger.warning("cannot record that a session has ended: %s", error)
        return False
    return True


def _redirect_inside(page: str) -> Response:
    """Redirect to a page of this site, whatever the text says."""
    inside = page.lstrip("/\\") if page.isprintable() else ""
    # A browser would follow these out of the path prefix, in any spelling.
    if ".." in inside.partition("?")[0].lower().replace("%2e", ".").replace("\\", "/").split("/"):
        inside = ""
    return make_response(redirect(url_for("pages.overview") + inside, 303))


def _own_url(endpoint: str, **values: str | None) -> str:
    """Return a route's address as people type it. A proxy may have given the request another host."""
    public = g.site.address.public
    origin = f"{public.scheme}://{public.netloc}" if public else request.host_url.rstrip("/")
    return origin + url_for(endpoint, **values)  # type: ignore[arg-type]
