"""Assemble the Flask application, and turn errors into responses."""

import secrets
import weakref
from dataclasses import dataclass
from datetime import date
from typing import Any
from urllib.parse import quote, unquote

from flask import Flask, Response, g, make_response, render_template, request, url_for
from flask.json.provider import DefaultJSONProvider
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, MethodNotAllowed
from werkzeug.routing import BaseConverter

from chainflow.api.server_state import ServerState
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.text import SHOW_ESCAPES, escape, unescape
from chainflow.web import access, approvals, forms, json_api, lists, monitoring, pages, template_helpers
from chainflow.web.address import Address
from chainflow.web.http_errors import http_status
from chainflow.workspace.folder import Folder


@dataclass(frozen=True)
class Site:
    """Holds what one server serves. A request finds it as `g.site`."""

    folder: Folder
    address: Address
    tokens: access.Tokens


class _NameConverter(BaseConverter):
    """Puts any name into a URL. What would split or shorten a path is encoded twice, as servers decode once."""

    def to_python(self, value: str) -> str:
        return unescape(unquote(value))

    def to_url(self, value: str) -> str:
        once = value.replace("%", "%25").replace("/", "%2F") if value.strip(".") else "%2E" * len(value)
        return quote(once, safe="")


class _Response(Response):
    """Shows text that is not valid Unicode with escapes, as the command line does."""

    def set_data(self, value: bytes | str) -> None:
        super().set_data(value.encode(errors=SHOW_ESCAPES) if isinstance(value, str) else value)


class _JsonProvider(DefaultJSONProvider):
    sort_keys = False

    @staticmethod
    def default(moment: Any) -> str:
        return moment.isoformat() if isinstance(moment, date) else str(moment)


def create_app(site: Site) -> Flask:
    app = Flask(__package__)
    app.response_class = _Response
    app.json = _JsonProvider(app)
    app.url_map.converters["name"] = _NameConverter
    app.config.update(
        # Flask's own cookie carries the messages after an action, and lets nobody in.
        SECRET_KEY=site.tokens.key or secrets.token_hex(),
        # Browsers share cookies between the ports of a host.
        SESSION_COOKIE_NAME=f"chainflow-{site.address.port}",
        SESSION_COOKIE_PATH=site.address.prefix or "/",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=site.address.is_encrypted,
    )
    template_helpers.configure_environment(app.jinja_env, url_for)
    lists.configure_environment(app.jinja_env)
    server = ServerState(site.folder)
    app.teardown_request(lambda _: server.end_request())
    weakref.finalize(app, server.close)

    @app.url_defaults
    def escape_names(_: str, values: dict[str, Any]) -> None:
        values.update({key: escape(value) for key, value in values.items() if isinstance(value, str)})

    @app.before_request
    def begin() -> None:
        g.site, g.server, g.now = site, server, utc_now()
        g.role = g.person = None

    @app.context_processor
    def shared() -> dict[str, Any]:
        return {"now": g.now, "may_act": g.role is access.Role.OPERATOR}

    for part in (access, pages, forms, approvals, json_api, monitoring):
        app.register_blueprint(part.routes)
    app.register_error_handler(HTTPException, lambda error: _error_response(error.code, error.description))
    app.register_error_handler(MethodNotAllowed, _wrong_method)
    app.register_error_handler(ChainflowError, lambda error: _error_response(http_status(error), str(error)))
    return app


def _wrong_method(error: MethodNotAllowed) -> ResponseReturnValue:
    allowed = ", ".join(sorted(error.valid_methods or ()))
    response = make_response(
        _error_response(405, f"This address does not take {request.method}, only {allowed}.")
    )
    return response, {"Allow": allowed}


def _error_response(status: int, message: str) -> ResponseReturnValue:
    if status == 500:
        message = "This is a fault in chainflow. The terminal of `chainflow web` has the details."
    if access.is_api_request():
        return {"error": message}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if not g.site.address.accepts_host(request.host):
        return message, status, {"Content-Type": "text/plain; charset=utf-8"}
    return render_template("error.html", status=status, message=message), status
