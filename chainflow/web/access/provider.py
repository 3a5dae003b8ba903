"""Have an OpenID provider say who somebody is, by the code flow with PKCE. Authlib does the protocol's checks.

Nothing of the provider is kept between requests, so a change of its keys or of our settings needs no restart.
"""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.flask_client import FlaskIntegration, FlaskOAuth2App
from itsdangerous import BadData, URLSafeTimedSerializer
from joserfc.errors import JoseError

from chainflow.connections.secrets import resolve
from chainflow.definitions.sign_in import SignIn, is_private_url
from chainflow.protocols.secrets import REFERENCE, MissingSecret
from chainflow.web.access.shared_tokens import matches

TIMEOUT_SECONDS = 5.0
# How long somebody may take at the provider, and how far its clock may be off.
VISIT_SECONDS, LEEWAY_SECONDS = 900, 30
# Half of the server's threads, so that a provider that hangs leaves the others to the pages.
MOST_AT_ONCE = 4

_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_ASK = "Tell whoever looks after this server."
_places = threading.BoundedSemaphore(MOST_AT_ONCE)
logger = logging.getLogger(__name__)


class SignInFailed(Exception):
    """The provider has not said who somebody is. The message is fit for anybody to see."""

    def __init__(self, message: str, status: int = 401) -> None:
        super().__init__(message)
        self.status = status


class Visit(NamedTuple):
    """Holds what a browser keeps in a cookie while it is at the provider."""

    state: str
    nonce: str
    code_verifier: str
    callback: str
    # Where it wanted to go.
    page: str


def begin(settings: SignIn, root: Path, callback: str, page: str) -> tuple[str, str]:
    """Return the address at the provider to send the browser to, and the cookie of its visit."""
    if not is_private_url(callback):
        raise SignInFailed(f"To sign in through the provider, this server needs an https --url. {_ASK}", 503)
    with _client(settings, root) as client:
        made = client.create_authorization_url(callback)
    visit = Visit(made["state"], made["nonce"], made["code_verifier"], callback, page)
    return made["url"], _signer(settings, root).dumps(visit)


def read_visit(settings: SignIn, root: Path, cookie: str, state: str) -> Visit:
    """Return the visit that a browser comes back from, if it is the one that this browser began."""
    try:
        visit = Visit(*_signer(settings, root).loads(cookie, max_age=VISIT_SECONDS))
    except BadData:
        visit = None
    if visit is None or not matches(state, visit.state):
        raise SignInFailed(
            "This sign-in took too long, or was not the last one begun in this browser. Try again."
        )
    return visit


def finish(settings: SignIn, root: Path, visit: Visit, answer: Mapping[str, str]) -> dict[str, Any]:
    """Exchange the code in the provider's answer for the person's claims, and verify them."""
    if "error" in answer or not answer.get("code"):
        raise SignInFailed(f"The provider did not sign you in: {answer.get('error', 'it sent no code'):.80}.")
    with _client(settings, root) as client:
        token = client.fetch_access_token(
            visit.callback, code=answer["code"], code_verifier=visit.code_verifier
        )
        if (claims := client.parse_id_token(token, visit.nonce, leeway=LEEWAY_SECONDS)) is None:
            raise ValueError("it has sent no ID token")
        # Some providers keep the ID token small, and give the rest only on request.
        wanted = {settings.name_claim, *(["email_verified"] if settings.name_claim == "email" else [])}
        has_all = wanted <= claims.keys() and all(settings.mapped_values(claims).values())
        if has_all or "userinfo_endpoint" not in client.server_metadata:
            return dict(claims)
        # Given the claims, Authlib checks that these are about the same subject.
        more = client.userinfo(token={**token, "userinfo": claims})
    if more.get("email") != claims.get("email", more.get("email")):
        more.pop("email_verified", None)
    return {**more, **claims}


@contextmanager
def _client(settings: SignIn, root: Path) -> Iterator[FlaskOAuth2App]:
    """Give a client that has read the provider's configuration, and turn whatever goes wrong into SignInFailed."""
    secret = _client_secret(settings, root)
    if not _places.acquire(blocking=False):
        raise SignInFailed("The provider is slow to answer others. Try again in a moment.", 503)
    try:
        yield _discover(settings, secret)
    except requests.RequestException as error:
        logger.warning("the provider %s does not answer: %s", settings.issuer, error)
        raise SignInFailed(
            "The provider does not answer. Try again later, or use a token. Whoever is signed in stays so.",
            503,
        ) from None
    except (AuthlibBaseError, JoseError, ValueError, TypeError, KeyError, AttributeError) as error:
        # The built-in ones are how the libraries take an answer of the wrong shape.
        logger.warning("the answer of the provider %s was refused: %s", settings.issuer, error)
        raise SignInFailed(f"The provider's answer was refused ({error!s:.300}). Try again. {_ASK}") from None
    finally:
        _places.release()


def _discover(settings: SignIn, secret: str) -> FlaskOAuth2App:
    client = FlaskOAuth2App(
        FlaskIntegration("provider"),
        client_id=settings.client_id,
        client_secret=secret,
        # Authlib refuses a configuration that is not that of the issuer in this URL.
        server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(("openid", "email", "profile", *settings.scopes))),
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT_SECONDS,
        },
    )
    metadata = client.load_server_metadata()
    for name in (*_ENDPOINTS, *metadata.keys() & {"userinfo_endpoint"}):
        if not is_private_url(str(metadata.get(name))):
            raise ValueError(f"its {name} is no https URL")
    if "client_secret_basic" not in metadata.get(
        "token_endpoint_auth_methods_supported", ["client_secret_basic"]
    ):
        client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
    return client


def _signer(settings: SignIn, root: Path) -> URLSafeTimedSerializer:
    """Sign with the client's secret, which every server has, so that a browser may come back to any of them."""
    return URLSafeTimedSerializer(_client_secret(settings, root), salt=f"visit to {settings.issuer}")


def _client_secret(settings: SignIn, root: Path) -> str:
    try:
        if secret := REFERENCE.sub(lambda reference: resolve(reference, root), settings.client_secret):
            return secret
        raise MissingSecret("it is empty.")
    except MissingSecret as error:
        logger.warning("no client_secret to sign in with: %s", error)
        raise SignInFailed(f"This server cannot read its client_secret. {_ASK}", 503) from None
