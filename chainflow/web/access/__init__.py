"""Decide who may look and who may act. This server starts commands, so every request is checked here first."""

from chainflow.protocols.people import Role
from chainflow.web.access import headers
from chainflow.web.access.caller import api_context, is_api_request, require_operator
from chainflow.web.access.gate import authenticate
from chainflow.web.access.shared_tokens import Tokens
from chainflow.web.access.sign_in import routes

__all__ = ["Role", "Tokens", "api_context", "is_api_request", "require_operator", "routes"]

routes.before_app_request(authenticate)
routes.after_app_request(headers.add_security_headers)
