"""A step has one kind, from `chainflow.kinds`, and the settings that all kinds share."""

from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Union

from pydantic import Field, ValidationInfo, WrapValidator, create_model, model_validator

from chainflow.definitions.chunk import Chunk
from chainflow.definitions.deadlines import Deadline
from chainflow.definitions.fields import AnyCase, Delay, Duration, Name, Text, declared_in
from chainflow.definitions.model import Mistake, Model, describe_value, optional_keys
from chainflow.definitions.notifications import Message
from chainflow.definitions.partitions import Partition
from chainflow.kinds.approve import Approve
from chainflow.kinds.base import Handler, KindOptions, StepKind
from chainflow.kinds.registry import REGISTERED
from chainflow.kinds.sql import with_file_read
from chainflow.kinds.wait import Wait
from chainflow.protocols.states import TIMED_OUT

MAX_RETRY_DELAY = timedelta(hours=1)


class _ProgramReference(StepKind[str]):
    """A step is of this kind only until its program's keys are merged in."""

    schema = Annotated[str, declared_in("programs", "missing-program")]


# "program" comes last, since a step keeps that key once it has its program's kind.
KINDS: dict[str, type[StepKind[Any]]] = {**REGISTERED, "program": _ProgramReference}
WORK_KINDS = tuple(REGISTERED)
PROCESS_KINDS = tuple(key for key in REGISTERED if KINDS[key].handler == "process")
# For each key that means nothing to some kinds, the kinds that take it.
_TAKEN_BY = {
    "partition": (*PROCESS_KINDS, "chain"),
    **dict.fromkeys(("pool", "queue", "stop_grace"), PROCESS_KINDS),
    **{
        option: tuple(key for key, kind in KINDS.items() if option in kind.takes)
        for option in KindOptions.model_fields
    },
}

if TYPE_CHECKING:

    class _KindKeys(Model):
        """These are the keys that code about one kind reads by name. A new kind need not be added."""

        partition: Partition | None = None
        run: tuple[str, ...] | None = None
        shell: str | None = None
        sql: str | None = None
        chunk: Chunk | None = None
        chain: str | None = None
        wait: Wait | None = None
        notify: Message | None = None
        approve: Approve | None = None
        program: str | None = None

else:
    _KindKeys = create_model(
        "_KindKeys",
        __base__=Model,
        # First, so that the check of a kind's value can see it.
        partition=(Partition | None, None),
        **{
            key: (kind.schema | None, Field(None, description=kind.description))
            for key, kind in KINDS.items()
        },
    )


def _read_rehearse(value: Any, _: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str) and (word := value.strip().lower()) in ("safe", "skip"):
        return word
    if not isinstance(value, dict):
        raise ValueError(
            f"'rehearse' wants safe, skip, or a step to run instead, like {{run: ./pretend.sh}},"
            f" but got {describe_value(value)}."
        )
    for key in value:
        if key == "rehearse" or (key in KINDS and key not in PROCESS_KINDS):
            raise Mistake(f"a stand-in cannot have '{key}'. It is one of: {', '.join(PROCESS_KINDS)}.", key)
    return Step.model_validate(value, context=info.context)


Rehearse = Annotated[Union["Step", Literal["safe", "skip"]], WrapValidator(_read_rehearse)]


class Step(KindOptions, _KindKeys):
    pool: Annotated[str, declared_in("pools")] | None = None
    queue: Name | None = Field(None, description="Which workers take it, where there are workers.")
    deadline: Deadline | None = None
    rehearse: Rehearse | None = None
    description: Text | None = None

    takes: Duration | None = Field(
        None, description="How long it usually takes. It counts until there is a history."
    )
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
    def kind(self) -> str:
        for key in KINDS:
            if getattr(self, key) is not None:
                return key
        raise AssertionError("a step is validated to have a kind")

    @property
    def traits(self) -> StepKind[Any]:
        """Return this step as its kind sees it, to ask for its work and its traits."""
        key = self.kind
        return KINDS[key](getattr(self, key), self)

    @property
    def handler(self) -> Handler:
        """Name the part of the engine that carries the step out."""
        return KINDS[self.kind].handler

    @property
    def needs_process(self) -> bool:
        return self.kind in PROCESS_KINDS

    @property
    def only_waits(self) -> bool:
        """Tell whether the step waits for something outside, for a time that its history says nothing of."""
        return self.handler in ("wait", "approval")

    @property
    def failure_codes(self) -> tuple[int, ...] | None:
        """Return the only codes that the step can fail with, the most ordinary first. None stands for any."""
        codes = None if self.program or self.start_limit else self.traits.failure_codes()
        return (*codes, TIMED_OUT) if codes is not None and self.timeout else codes

    @property
    def action(self) -> str:
        """Say what the step does, for a person."""
        return self.traits.describe()

    @property
    def recovers(self) -> bool:
        """Return whether the step runs again after a crash has interrupted it."""
        wanted = self.traits.resumes if self.restart_on_recovery is None else self.restart_on_recovery
        return wanted and not self.once

    def delay_before_retry(self, failures: int) -> timedelta:
        """Return the wait before the next attempt, which grows with each failure."""
        longest = max(self.retry_delay, MAX_RETRY_DELAY).total_seconds()
        growth = self.retry_backoff ** min(failures - 1, 100)
        return timedelta(seconds=min(self.retry_delay.total_seconds() * growth, longest))

    @classmethod
    def takes_beside(cls, key: str, sibling: str) -> bool:
        return sibling not in KINDS or takes_key(sibling, key)

    @model_validator(mode="before")
    @classmethod
    def _read_sql_file(cls, keys: Any, info: ValidationInfo) -> Any:
        is_from_file = isinstance(keys, dict) and "sql_file" in keys and kinds_among(keys) == ["sql"]
        return with_file_read(keys, info) if is_from_file else keys

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        for mistake in kind_mistakes(self.model_fields_set):
            raise mistake
        return self

    @model_validator(mode="after")
    def _check_totals_of_parts(self) -> Self:
        if mistake := self.mistake_in_totals():
            raise mistake
        return self

    def mistake_in_totals(self) -> Mistake | None:
        expect = self.chunk.expect if self.chunk and self.partition else None
        return expect.mistake_for_parts() if expect else None

    @model_validator(mode="after")
    def _check_once(self) -> Self:
        for key in repeating_keys(bool(self.retries), bool(self.restart_on_recovery), self.on_restart):
            if self.once:
                raise Mistake(f"'{key}' would execute the step again, which 'once' forbids. Remove one.", key)
        return self


def repeating_keys(retries: bool, restart_on_recovery: bool, on_restart: str) -> list[str]:
    """Return the keys by which a step with these values may be executed again."""
    repeats = {
        "retries": retries,
        "restart_on_recovery": restart_on_recovery,
        "on_restart": on_restart == "rerun",
    }
    return [key for key, is_set in repeats.items() if is_set]


def kinds_among(keys: Collection[str]) -> list[str]:
    """Return the kinds of work that these keys ask for. A `sql_file` makes a `sql` step."""
    return [kind for kind in REGISTERED if kind in keys] or (["sql"] if "sql_file" in keys else [])


def has_kind(keys: Collection[str]) -> bool:
    """Tell whether these keys say what to do, other than by naming a program."""
    return bool(kinds_among(keys))


def takes_key(kind: str | None, key: str) -> bool:
    is_refused = kind in KINDS and key in KINDS[kind].refuses
    return not is_refused and (key not in _TAKEN_BY or kind in _TAKEN_BY[key])


def kind_mistakes(keys: Collection[str]) -> Iterator[Mistake]:
    """Yield what is wrong with a step that has these keys, whatever their values."""
    # Beside a kind, a program only lends its keys.
    kinds = kinds_among(keys) or [kind for kind in KINDS if kind in keys]
    if not kinds:
        yield Mistake(f"this step does nothing. Give it one of: {', '.join(KINDS)}.")
    elif len(kinds) > 1:
        yield Mistake(
            f"a step does one thing, but this has '{kinds[0]}' and '{kinds[1]}'. Split it.", kinds[1]
        )
    elif (name := kinds[0]) != "program":
        for key in sorted(_TAKEN_BY.keys() & keys):
            if name not in (takers := _TAKEN_BY[key]):
                advice = KINDS[name].advice.get(key, "Remove it.")
                yield Mistake(f"'{key}' is for {', '.join(takers)} steps, not '{name}'. {advice}", key)
        yield from refused_keys(name, keys)
        yield from KINDS[name].check_keys(keys)


def refused_keys(kind: str, keys: Collection[str]) -> Iterator[Mistake]:
    for key, advice in KINDS[kind].refuses.items():
        if key in keys:
            yield Mistake(f"'{key}' is not for '{kind}' steps. {advice}", key)


class Program(Step):
    """A step's definition under a name of its own, for any chain to use. With no kind, it only lends its keys."""

    enabled: bool = True

    @property
    def has_kind(self) -> bool:
        return has_kind(self.model_fields_set)

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        for mistake in kind_mistakes(self.model_fields_set) if self.has_kind else ():
            raise mistake
        return self

    @model_validator(mode="after")
    def _reject_nested_program(self) -> Self:
        if self.program:
            raise Mistake("a program cannot refer to another program. Say what it does.", "program")
        return self

    def with_overrides(self, step: Step) -> Step:
        """Return a step made of this program's keys, overridden by the step's own."""
        keys = {key: getattr(self, key) for key in self.model_fields_set - {"enabled"}}
        keys |= {key: getattr(step, key) for key in step.model_fields_set} | {"env": self.env | step.env}
        return Step.model_construct(**keys)


# The keys that are left out say what a step's work is. Any other can have a default, new ones included.
StepDefaults: Any = optional_keys(
    "StepDefaults", Step, without=(*KINDS, "partition", "params", "args", "sql_file")
)
