"""Serve the forms that name no run: to switch a chain or a job, and to send an event."""

from flask import url_for
from flask.typing import ResponseReturnValue

from chainflow.api.jobs.enable import preview_switch
from chainflow.api.runs.events import preview_event
from chainflow.protocols.errors import BadInput, ChainflowError
from chainflow.protocols.wording import Control, Surface
from chainflow.web.forms.base import common_fields, confirm, form_route, given, render_form
from chainflow.web.requests.base import acting, find_target
from chainflow.web.requests.others import EventRequest, Kind, SwitchRequest


@form_route("/<any(chain, job):kind>s/<name:name>/<any(enable, disable):verb>")
def set_enabled(kind: Kind, name: str, verb: str) -> ResponseReturnValue:
    with acting(Surface.PAGE) as context:
        find_target(context, kind, name)
        back = url_for(f"pages.{kind}", name=name)

        def show(error: ChainflowError | None) -> ResponseReturnValue:
            preview = preview_switch(context, kind, name)
            return render_form(
                "forms/enable.html", error, preview=preview, kind=kind, name=name, verb=verb, back=back
            )

        return confirm(
            context, lambda: SwitchRequest.read(common_fields()).apply(context, kind, name, verb), show, back
        )


@form_route("/events/send")
def event() -> ResponseReturnValue:
    with acting(Surface.PAGE) as context:
        form = given()
        # The run whose page has led here.
        run = form.get("run", "")
        back = url_for("pages.run", run=run) if run.isdecimal() else url_for("pages.overview")

        def send() -> object:
            fields = {
                "name": form.get("name", ""),
                "key": form.get("key", ""),
                "data": _read_data(form.get("data", "")),
            }
            return EventRequest.read(fields | common_fields()).apply(context)

        def show(error: ChainflowError | None) -> ResponseReturnValue:
            return render_form(
                "forms/event.html", error, preview=preview_event(context, form.get("name", "")), back=back
            )

        return confirm(context, send, show, back)


def _read_data(text: str) -> dict[str, str]:
    data: dict[str, str] = {}
    for line in filter(str.strip, text.splitlines()):
        name, equals, value = map(str.strip, line.partition("="))
        if not (name and equals) or name in data:
            raise BadInput(
                f"{Control.DATA} has one NAME=VALUE on each line, and each name once, but got {line!r:.80}."
            )
        data[name] = value
    return data
