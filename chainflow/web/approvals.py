"""Serve the pages and the API of approvals. It is a person's group that lets them decide, and not their role."""

from pathlib import PurePath

from flask import Blueprint, Response, jsonify, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue

from chainflow.api.approvals.decide import (
    ApprovalView,
    check_is_approval,
    get_approval,
    list_approvals,
    open_approved_file,
    require_person,
)
from chainflow.api.context import Context
from chainflow.api.serialize import to_json
from chainflow.api.text import one_line
from chainflow.protocols.errors import BadInput, ChainflowError
from chainflow.protocols.wording import Surface
from chainflow.web import json_actions
from chainflow.web.access import api_context
from chainflow.web.forms.base import confirm, given, render_form
from chainflow.web.http_errors import or_not_found
from chainflow.web.requests.approvals import DecisionRequest
from chainflow.web.requests.base import acting

routes = Blueprint("approvals", __name__)
# Those of the JSON API.
api_routes = Blueprint("approvals", __name__)
_STEP = "/runs/<name:run>/steps/<name:step>"


@routes.get("/approvals")
def pending() -> str:
    context = api_context()
    return render_template("approvals/list.html", approvals=list_approvals(context), person=context.person)


@routes.route(f"{_STEP}/approval", methods=["GET", "POST"])
def page(run: str, step: str) -> ResponseReturnValue:
    with acting(Surface.PAGE) as context:
        if request.method == "POST":
            require_person(context)

        def send() -> object:
            form = given()
            if (verb := form.get("decision", "")) not in ("approve", "reject"):
                raise BadInput("press “Approve” or “Reject”.")
            # A form that comes without its fingerprint has one that nothing matches.
            fields = {"reason": form.get("reason") or None, "fingerprint": form.get("confirm", "")}
            return DecisionRequest.read(fields).apply(context, run, step, verb)

        def show(error: ChainflowError | None) -> ResponseReturnValue:
            return render_form("approvals/approval.html", error, view=_view(context, run, step))

        return confirm(context, send, show, url_for("approvals.pending"))


@routes.get(f"{_STEP}/approval/files/<int:number>")
@api_routes.get(f"{_STEP}/approval/files/<int:number>")
def file(run: str, step: str, number: int) -> Response:
    with or_not_found():
        path, copy = open_approved_file(api_context(), run, step, number)
    name = one_line(PurePath(path).name)
    return send_file(copy, "application/octet-stream", as_attachment=True, download_name=name)


@api_routes.get("/approvals", endpoint="pending")
def pending_as_json() -> Response:
    return jsonify(to_json(list_approvals(api_context())))


@api_routes.get(f"{_STEP}/approval")
def approval(run: str, step: str) -> Response:
    with acting(Surface.HTTP_API) as context:
        return jsonify(to_json(_view(context, run, step)))


@api_routes.post(f"{_STEP}/<any(approve, reject):verb>")
def decide(run: str, step: str, verb: str) -> ResponseReturnValue:
    with acting(Surface.HTTP_API) as context:
        require_person(context)
        asked = DecisionRequest.read(request.get_data() or b"{}")
        if asked.plan:
            view = _view(context, run, step)
            return jsonify(to_json(view) | {"guard": view.approval.fingerprint})

        def act() -> object:
            with or_not_found():
                check_is_approval(context, run, step)
            return asked.apply(context, run, step, verb)

        return json_actions.answer(context, asked, act)


def _view(context: Context, run: str, step: str) -> ApprovalView:
    with or_not_found():
        return get_approval(context, run, step)
