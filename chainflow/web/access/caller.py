"""Tell the routes who is asking. A request has a role as `g.role` and, unless by a shared token, a `g.person`."""

from flask import abort, g, request

from chainflow.api.context import Context
from chainflow.protocols.people import Role


def is_api_request() -> bool:
    return request.path.startswith(("/api/", "/metrics", "/healthz"))


def api_context() -> Context:
    """Return the context for a use case: this server's workspace, and the person or shared token that is asking."""
    user = g.person or f"{'web-api' if is_api_request() else 'web'}:{g.role}"
    if request.method == "POST":
        return Context(g.site.folder, user)
    if "context" not in g:
        g.context = g.server.context(user)
    context: Context = g.context
    return context


def require_operator() -> None:
    if g.role is Role.OPERATOR:
        return
    if g.person:
        abort(403, f"{g.person.name} is a viewer, and can look, but not act. This needs an operator.")
    abort(403, "A viewer's token can look, but not act. This needs the operator's token.")
