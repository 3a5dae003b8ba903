"""A step: one kind of work, and how patiently to treat it."""

import re
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from chainflow import templates
from chainflow.definitions.chunk import Chunk
from chainflow.definitions.deadlines import Deadline
from chainflow.definitions.fields import (
    AnyCase,
    Connection,
    Delay,
    Duration,
    ExitStatus,
    Function,
    Name,
    Template,
    Text,
    check_template,
    declared_in,
)
from chainflow.definitions.model import KnownNames, Mistake, Model, describe_value
from chainflow.definitions.notifications import MessageField
from chainflow.definitions.partitions import Partition
from chainflow.definitions.rehearsal import Rehearse
from chainflow.definitions.sql import parser as sql
from chainflow.definitions.sql.range_checks import range_mistakes
from chainflow.definitions.waits import Wait
from chainflow.protocols.errors import TextError, suggest

# "program" comes last: once its program is laid in, a step is of that program's kind.
Kind = Literal["run", "shell", "python", "sql", "chunk", "chain", "wait", "notify", "program"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# The kinds that need a process.
WORKING: tuple[Kind, ...] = ("run", "shell", "python", "sql", "chunk")
MAX_RETRY_DELAY = timedelta(hours=1)

# Keys that mean nothing to the other kinds.
_ONLY_FOR: dict[str, tuple[Kind, ...]] = {
    "connection": ("sql",),
    "env": ("run", "shell", "python", "chunk"),
    "exit_codes": ("run", "shell"),
    "params": ("chain",),
    "partition": WORKING,
    "pool": WORKING,
    "queue": WORKING,
    "stop_grace": WORKING,
    "transaction": ("sql",),
}
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""")
_SHELL_OPERATOR = re.compile(r"(?<!\S)(?:\|\|?|&&|2?>>?|<|2>&1)(?!\S)")


def _arguments(command: Any, info: ValidationInfo) -> tuple[str, ...]:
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
    for index, word in enumerate(command):
        if not isinstance(word, str):
            raise Mistake(
                f"an argument is text, but this is {describe_value(word)}. Put it in quotes.", index
            )
        try:
            check_template(word, info)
        except TextError as error:
            raise Mistake(str(error), index) from None
    return tuple(command)


def _script(script: str, info: ValidationInfo) -> str:
    for found in re.finditer(r"\{\{\s*(\w+)[^}]*\}\}", script):
        if found[1] in (*(KnownNames.of(info).params or ()), "planned", "steps"):
            raise TextError(
                f"a shell script is never rendered, so that no value can become code. Add"
                f' env: {{VALUE: "{found[0]}"}} and write "$VALUE" here.',
                found.start(),
                len(found[0]),
            )
    return script


def _statements(script: str, info: ValidationInfo) -> str:
    params = KnownNames.of(info).params
    built_in = ("planned", "partition", "low", "high") if info.data.get("partition", True) else ("planned",)
    if tag := re.search(r"\{\{\s*([^\W\d]\w*)\s*\}\}", script):
        message = f"SQL is never rendered; parameters are bound. Write :{tag[1]}, without quotes."
        raise TextError(message, tag.start(), len(tag[0]))
    unknown = [
        TextError(
            f"there is no parameter '{name}'. {suggest(name, params, 'parameters')}", offset, len(name) + 1
        )
        for name, offset in sql.placeholders(script)
        if params is not None and name not in params and name not in built_in
    ]
    if unknown:
        raise templates.TextErrors(unknown)
    if partition := info.data.get("partition"):
        _check_keeps_to_its_part(script, partition, params or ())
    return script


def _check_keeps_to_its_part(script: str, partition: Partition, params: Collection[str]) -> None:
    if mistakes := range_mistakes(script, params):
        raise templates.TextErrors(mistakes)
    readings = (sql.placeholders(script, dialect) for dialect in sql.possible_dialects(script))
    bound = {name for reading in readings for name, _ in reading if name not in params}
    if bound.isdisjoint(partition.binds):
        wanted = ":low and :high" if partition.ranges else ":partition"
        raise ValueError(f"every part would run the same SQL, and do all of its work again. Bind {wanted}.")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"'{name}' cannot name an environment variable. Use letters, digits and _.")
    return name


Arguments = Annotated[
    tuple[str, ...], PlainValidator(_arguments, json_schema_input_type=str | bool | list[Text])
]


class Step(Model):
    # First, so that the check of `sql` can see it.
    partition: Partition | None = None
    run: Arguments | None = Field(None, description="A program and its arguments. No shell is involved.")
    shell: Annotated[Text, AfterValidator(_script)] | None = Field(None, description="A script for /bin/sh.")
    python: Function | None = Field(None, description="module:function")
    sql: Annotated[str, AfterValidator(_statements)] | None = Field(
        None, description="Statements to run on `connection`."
    )
    chunk: Chunk | None = Field(None, description="Reads, processes and writes items, a chunk at a time.")
    chain: str | None = Field(None, description="A chain's name, or its file's path.")
    wait: Wait | None = None
    notify: MessageField | None = None
    program: Annotated[str, declared_in("programs", "missing-program")] | None = None

    connection: Connection | None = None
    transaction: bool = Field(True, description="False lets each SQL statement commit by itself.")
    env: dict[Annotated[str, AfterValidator(_variable)], Template] = {}
    params: dict[str, Template] = Field({}, description="For the nested chain.")
    exit_codes: dict[Annotated[int, Field(ge=0, le=255)], ExitStatus] = Field(
        {}, description="Codes that mean success, each with its exit status."
    )
    pool: Annotated[str, declared_in("pools")] | None = None
    queue: Name | None = Field(None, description="Which workers take it, where there are workers.")
    deadline: Deadline | None = None
    rehearse: Rehearse | None = None
    description: Text | None = None

    timeout: Duration | None = Field(None, description="The longest that one attempt may take.")
    stop_grace: Delay = Field(timedelta(seconds=10), description="From SIGTERM to SIGKILL.")
    retries: int = Field(0, ge=0, le=1000, description="Further attempts after a failure.")
    retry_delay: Delay = Field(timedelta(seconds=1), description="The wait before the first retry.")
    retry_backoff: float = Field(2, ge=1, le=100, description="Each further wait is this many times longer.")

    skip: bool = Field(False, description="Succeed without doing the work.")
    pause: bool = Field(False, description="Hold the result back until an operator resumes the run.")
    pause_before: bool = Field(False, description="Do not begin until an operator resumes the run.")
    once: bool = Field(False, description="Never executed twice in an instance, unless an operator says so.")
    on_restart: Annotated[Literal["keep", "rerun"], AnyCase] = "keep"
    restart_on_recovery: bool | None = Field(
        None, description="Run again after a crash. Default: for chunk steps."
    )
    start_limit: int | None = Field(None, ge=1, description="In how many runs of an instance it may start.")

    @property
    def kind(self) -> Kind:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def needs_process(self) -> bool:
        return self.kind in WORKING

    @property
    def handler(self) -> str:
        """Name the part of the engine that carries the step out."""
        return "process" if self.needs_process else self.kind

    @property
    def action(self) -> str:
        """What the step does, as text for a person."""
        if self.run:
            return " ".join(
                word if " " not in templates.without_tags(word) else repr(word) for word in self.run
            )
        return str(getattr(self, self.kind)).strip()

    @property
    def recovers(self) -> bool:
        """Whether it runs again after a crash has cut it off."""
        wanted = self.kind == "chunk" if self.restart_on_recovery is None else self.restart_on_recovery
        return wanted and not self.once

    def delay_before_retry(self, failures: int) -> timedelta:
        longest = max(self.retry_delay, MAX_RETRY_DELAY).total_seconds()
        growth = self.retry_backoff ** min(failures - 1, 100)
        return timedelta(seconds=min(self.retry_delay.total_seconds() * growth, longest))

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        for mistake in kind_mistakes(self.model_fields_set):
            raise mistake
        return self

    @model_validator(mode="after")
    def _means_once(self) -> Self:
        repeating = {
            "retries": self.retries,
            "restart_on_recovery": self.restart_on_recovery,
            "on_restart": self.on_restart == "rerun",
        }
        for key, repeats in repeating.items():
            if self.once and repeats:
                raise Mistake(f"'{key}' would execute the step again, which 'once' forbids. Remove one.", key)
        return self


def kind_mistakes(keys: Collection[str]) -> Iterator[Mistake]:
    """What is wrong with a step that has these keys, whatever their values."""
    kinds = [kind for kind in KINDS if kind in keys]
    if not kinds:
        yield Mistake(f"this step does nothing. Give it one of: {', '.join(KINDS)}.")
    elif len(kinds) > 1:
        yield Mistake(
            f"a step does one thing, but this has '{kinds[0]}' and '{kinds[1]}'. Split it.", kinds[1]
        )
    else:
        for key, takers in _ONLY_FOR.items():
            if key in keys and kinds[0] not in (*takers, "program"):
                is_misplaced = (key, kinds[0]) == ("connection", "chunk")
                advice = "Put it under 'read' or 'write'." if is_misplaced else "Remove it."
                yield Mistake(f"'{key}' is for {', '.join(takers)} steps, not '{kinds[0]}'. {advice}", key)
        if "sql" in keys and "connection" not in keys:
            yield Mistake("a 'sql' step needs a 'connection' to run on.", "sql")


class Program(Step):
    """A step's definition under a name of its own, for any chain to use."""

    enabled: bool = True

    @model_validator(mode="after")
    def _is_concrete(self) -> Self:
        if self.program:
            raise Mistake("a program cannot refer to another program. Say what it does.", "program")
        return self

    def with_overrides(self, step: Step) -> Step:
        """This program with the step's own keys laid over it."""
        keys = {key: getattr(self, key) for key in self.model_fields_set - {"enabled"}}
        keys |= {key: getattr(step, key) for key in step.model_fields_set} | {"env": self.env | step.env}
        return Step.model_construct(**keys)
