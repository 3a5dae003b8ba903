"""A `run` step starts a program directly, and a `shell` step runs a script in /bin/sh."""

import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, PlainValidator, ValidationInfo

from chainflow import templates
from chainflow.definitions.fields import Text, check_template
from chainflow.definitions.model import KnownNames, Mistake, describe_value
from chainflow.kinds.base import Access, KindOptions, Render, StepKind
from chainflow.protocols.errors import TextError

if TYPE_CHECKING:
    from chainflow.steps.command import Command

_TAKES = ("env", "exit_codes", "cwd", "venv")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""")
_SHELL_OPERATOR = re.compile(r"(?<!\S)(?:\|\|?|&&|2?>>?|<|2>&1)(?!\S)")


def _read_arguments(command: Any, info: ValidationInfo) -> tuple[str, ...]:
    if isinstance(command, str):
        check_template(command, info)
        bare = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), templates.without_tags(command))
        if operator := _SHELL_OPERATOR.search(bare):
            message = f"'run' uses no shell, so '{operator[0]}' would be a plain argument. Use 'shell', or quote it."
            raise TextError(message, operator.start(), len(operator[0]))
        command = templates.split_arguments(command)
        try:
            for word in command:
                check_template(word, info)
        except TextError:
            raise ValueError(
                "each argument is rendered alone, so a {% ... %} block must stay within one. Put it in quotes."
            ) from None
    if not isinstance(command, list):
        raise ValueError(
            f"'run' wants a command, as text or a list of arguments, but got {describe_value(command)}."
            " Put quotes around a value that has ': ' or '{{' in it."
        )
    if not command:
        raise ValueError("'run' has an empty command. Name a program to run.")
    words = []
    for index, word in enumerate(command):
        if not isinstance(word, str):
            raise Mistake(
                f"an argument is text, but this is {describe_value(word)}. Put it in quotes.", index
            )
        try:
            words.append(check_template(word, info))
        except TextError as error:
            raise Mistake(str(error), index, code=getattr(error, "code", "invalid")) from None
    return tuple(words)


def _check_script(script: str, info: ValidationInfo) -> str:
    for found in re.finditer(r"\{\{\s*(\w+)[^}]*\}\}", script):
        if found[1] in (*(KnownNames.of(info).params or ()), "planned", "steps"):
            raise TextError(
                f"a shell script is never rendered, so that no value can become code. Add"
                f' env: {{VALUE: "{found[0]}"}} and write "$VALUE" here.',
                found.start(),
                len(found[0]),
            )
    return script


def _command(arguments: tuple[str, ...], options: KindOptions, render: Render) -> "Command":
    from chainflow.steps.command import Command

    return Command(arguments, options.exit_codes, None if options.venv is None else render(options.venv))


class RunKind(StepKind[tuple[str, ...]]):
    schema = Annotated[
        tuple[str, ...], PlainValidator(_read_arguments, json_schema_input_type=str | bool | list[Text])
    ]
    description = "A program and its arguments. No shell is involved."
    takes = _TAKES
    advice = {"args": "Remove it, and write the arguments after the program."}

    def describe(self) -> str:
        return " ".join(repr(word) if " " in templates.without_tags(word) else word for word in self.value)

    def work(self, render: Render) -> "Command":
        return _command(tuple(map(render, self.value)), self.options, render)

    def access(self) -> Access:
        return Access("a command", paths=self.value[:1], text=" ".join(self.value))


class ShellKind(StepKind[str]):
    schema = Annotated[Text, AfterValidator(_check_script)]
    description = "A script for /bin/sh."
    takes = _TAKES
    advice = {"args": "Remove it, and pass values through 'env'."}

    def work(self, render: Render) -> "Command":
        return _command(("/bin/sh", "-c", self.value), self.options, render)

    def access(self) -> Access:
        return Access("a command", text=self.value)
