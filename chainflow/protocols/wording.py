"""Name options and actions as the reader of a message knows them: flags, the controls of a page, or keys of a body."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, StrEnum
from typing import Literal, NamedTuple

from chainflow.protocols.text import shell_word


class Surface(StrEnum):
    """Says where a request came from, and so where its refusals and warnings are read."""

    COMMAND_LINE = "command line"
    PAGE = "page"
    HTTP_API = "HTTP API"


_surface = ContextVar("surface", default=Surface.COMMAND_LINE)


def current_surface() -> Surface:
    return _surface.get()


@contextmanager
def worded_for(surface: Surface) -> Iterator[None]:
    """Have the messages that this thread makes meanwhile name the controls of that surface."""
    token = _surface.set(surface)
    try:
        yield
    finally:
        _surface.reset(token)


def by_surface(*, command_line: str, page: str, http_api: str) -> str:
    return {Surface.COMMAND_LINE: command_line, Surface.PAGE: page, Surface.HTTP_API: http_api}[
        _surface.get()
    ]


class Control(Enum):
    """A control is one thing that an operator can ask for, with its flag, its key and its label on the forms."""

    AGAIN = "--again", "again", "Redo it", "tick"
    FROM_STEP = "--from", "from_steps", "redo from here", "choose"
    REDO_STEP = "--redo", "redo", "redo, though marked once", "choose"
    ASSUME_SUCCEEDED = "--assume", "assume", "assume it succeeded", "choose"
    ASSUME_FAILED = "--assume", "assume", "assume it failed", "choose"
    REDO_ONCE = "--redo", "redo", "Even if it is marked once", "tick"
    DOWNSTREAM = "--downstream", "downstream", "Also redo all that used it", "tick"
    UPSTREAM = "--upstream", "upstream", "Also run what it needs", "tick"
    STALE = "--stale", "stale", "Only redo what is stale", "tick"
    WAIVE = "--waive", "waive", "Go without", "tick"
    FIRST = "--from", "from", "From", "fill in"
    LAST = "--to", "to", "To", "fill in"
    REASON = "--reason", "reason", "Reason", "fill in"
    DATA = "--data", "data", "Data", "fill in"

    def __init__(self, flag: str, key: str, label: str, verb: Literal["tick", "choose", "fill in"]) -> None:
        self.flag, self.key, self.label, self.verb = flag, key, label, verb

    def __str__(self) -> str:
        return by_surface(command_line=self.flag, page=f"“{self.label}”", http_api=f"'{self.key}'")

    def __call__(self, value: str | None = None) -> "ControlValue":
        return ControlValue(self, value)


_ASSUMED_RESULTS = {Control.ASSUME_SUCCEEDED: "SUCCEEDED", Control.ASSUME_FAILED: "FAILED"}


class ControlValue(NamedTuple):
    """This is a control with its value: a step, some text, or none for a switch."""

    control: Control
    value: str | None

    def __str__(self) -> str:
        control, step = self.control, self.value if self.control.verb == "choose" else None
        return by_surface(
            command_line=" ".join(self.words),
            page=f"{control} for {'a step' if step == 'STEP' else step}" if step else str(control),
            http_api=f'"{control.key}": {json.dumps(self._json_value, ensure_ascii=False)}',
        )

    @property
    def words(self) -> list[str]:
        """Return the arguments that give it on the command line."""
        result = _ASSUMED_RESULTS.get(self.control)
        value = f"{self.value}={result}" if result else self.value
        return [self.control.flag, *([value] if value else [])]

    @property
    def _json_value(self) -> object:
        if result := _ASSUMED_RESULTS.get(self.control):
            return {self.value: result}
        return True if self.value is None else self.value if self.control.verb == "fill in" else [self.value]


def add(*controls: ControlValue) -> str:
    """Tell the reader to repeat the request with these controls, like "add --again"."""
    return by_surface(
        command_line="add " + " ".join(map(str, controls)),
        page=" and ".join(f"{each.control.verb} {each}" for each in controls),
        http_api="add " + ", ".join(map(str, controls)),
    )


def run_action(verb: str, run_id: int, *controls: ControlValue, step: str | None = None) -> str:
    """Say how to show a run or act on it, like "chainflow stop 7"."""
    words = [
        verb,
        str(run_id),
        *([step] if step else []),
        *(word for each in controls for word in each.words),
    ]
    page = f"the page of {f'{step} in ' if step else ''}run {run_id}"
    keys = [*([f'"steps": {json.dumps([step])}'] if step else []), *map(str, controls)]
    button = "Restart” or “Run again" if Control.AGAIN() in controls else verb.capitalize()
    return by_surface(
        command_line=" ".join(map(shell_word, ["chainflow", *words])),
        page=f"open {page}"
        if verb == "show"
        else f"press “{button}” on {page}" + (f", and {add(*controls)}" if controls else ""),
        http_api=f"GET /runs/{run_id}"
        if verb == "show"
        else f"POST /runs/{run_id}/{verb}" + (f" with {', '.join(keys)}" if keys else ""),
    )


def enable_chain(name: str) -> str:
    return by_surface(
        command_line=f"chainflow enable chain {name}",
        page=f"press “Enable” on the page of the chain {name}",
        http_api=f"POST /chains/{name}/enable",
    )


def start_chain(name: str, params: dict[str, str]) -> str:
    """Say how to run a chain with these parameters."""
    words = [
        "chainflow",
        "run",
        name,
        *(word for key, text in params.items() for word in ("-p", f"{key}={text}")),
    ]
    given = " and ".join(f"{key}={text}" for key, text in params.items())
    return by_surface(
        command_line=" ".join(map(shell_word, words)),
        page=f"run it from the page of the chain {name}, with {given}",
        http_api=f'POST /chains/{name}/run with "params": {json.dumps(params, ensure_ascii=False)}',
    )
