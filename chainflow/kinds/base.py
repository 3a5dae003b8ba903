"""The interface that every kind of step implements."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from pydantic import AfterValidator, Field, ValidationInfo

from chainflow.definitions.fields import Connection, ExitStatus, Template, check_template
from chainflow.definitions.model import Mistake, Model
from chainflow.protocols.errors import TextError

if TYPE_CHECKING:
    from chainflow.steps.command import Command
    from chainflow.steps.task import Work

Handler = Literal["process", "wait", "nested", "notify", "approval"]
Render = Callable[[str], str]
_Value = TypeVar("_Value")


class Renderer(Protocol):
    """This fills in the templates of one attempt."""

    def __call__(self, text: str, /) -> str: ...

    def evaluate(self, data: Any) -> Any:
        """Fill in each text within the data. One that is a single `{{ ... }}` keeps the type of its value."""


def _check_templates_in(data: Any, info: ValidationInfo, *path: str | int) -> Any:
    if isinstance(data, dict):
        return {key: _check_templates_in(value, info, *path, key) for key, value in data.items()}
    if isinstance(data, list):
        return [_check_templates_in(value, info, *path, index) for index, value in enumerate(data)]
    try:
        return check_template(data, info) if isinstance(data, str) else data
    except TextError as error:
        if not path:
            raise
        raise Mistake(str(error), *path, code=getattr(error, "code", "invalid")) from None


def _check_argument(value: Any, info: ValidationInfo) -> Any:
    return _check_templates_in(value, info)


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"'{name}' cannot name an environment variable. Use letters, digits and _.")
    return name


class KindOptions(Model):
    """These keys stand beside a kind's own, and only the kinds that list them in `takes` accept them."""

    sql_file: str | None = Field(None, description="A file with the statements, in the place of `sql`.")
    connection: Connection | None = None
    transaction: bool = Field(True, description="False lets each SQL statement commit by itself.")
    env: dict[Annotated[str, AfterValidator(_check_variable_name)], Template] = Field(default_factory=dict)
    cwd: Template | None = Field(None, description="The folder to work in, from the workspace.")
    venv: Template | None = Field(None, description="A virtual environment to activate, from the workspace.")
    args: dict[str, Annotated[Any, AfterValidator(_check_argument)]] = Field(
        default_factory=dict, description="Keyword arguments for the function."
    )
    params: dict[str, Template] = Field(default_factory=dict, description="For the nested chain.")
    exit_codes: dict[Annotated[int, Field(ge=0, le=255)], ExitStatus] = Field(
        default_factory=dict, description="Codes that mean success, each with its exit status."
    )


class Access(NamedTuple):
    """This is what a step can touch, as far as its definition shows. A rehearsal copies it, or refuses the step."""

    # What it runs that could do anything, in words for a message, like "a command".
    unknown_code: str = ""
    # The user's Python that it calls, each as module:name.
    functions: tuple[str, ...] = ()
    sql: str = ""
    connections: tuple[str, ...] = ()
    # The files and patterns that it needs.
    paths: tuple[str, ...] = ()
    # The pattern of the files that it finds for later steps.
    awaited_files: str = ""
    # Its command or script, which must not spell out the path of real data.
    text: str = ""

    @property
    def runs_code(self) -> bool:
        return bool(self.unknown_code or self.functions)


class StepKind(Generic[_Value]):
    """A subclass is one kind of step, and an instance is one step of that kind.

    A subclass needs only `schema` and `work`. Every other default is the cautious one.
    """

    # The pydantic type of the value under the kind's key, and its description for editors.
    schema: ClassVar[Any]
    description: ClassVar[str | None] = None
    takes: ClassVar[Collection[str]] = ()
    # What to say of an option that it does not take, if there is better advice than to remove it.
    advice: ClassVar[dict[str, str]] = {}
    # The keys that other steps share and that it cannot have, each with what to do instead.
    refuses: ClassVar[dict[str, str]] = {}
    # The part of the engine that carries the step out.
    handler: ClassVar[Handler] = "process"
    # It goes on from a checkpoint, so by default it runs again after a crash.
    resumes: ClassVar[bool] = False
    # Its parts write rows, so a restart must not swap finished parts for others that may overlap them.
    writes_rows: ClassVar[bool] = False

    def __init__(self, value: _Value, options: KindOptions) -> None:
        self.value = value
        self.options = options

    @classmethod
    def check_keys(cls, keys: Collection[str]) -> Iterator[Mistake]:
        """Yield a mistake for each key that a step of this kind needs and lacks."""
        return iter(())

    def describe(self) -> str:
        """Say what the step does, for a person."""
        return str(self.value).strip()

    def work(self, render: Renderer) -> "Work | Command":
        """Return what one attempt does. It is pickled, and performed in the step's own process.

        Import from `chainflow.steps` in here, so that reading a chain does not load it.
        """
        raise NotImplementedError

    def modules(self, connections: Mapping[str, str]) -> tuple[str, ...]:
        """Return slow imports that the step's process may do ahead: the module of its work, and no user's code."""
        return ()

    def failure_codes(self) -> tuple[int, ...] | None:
        """Return the only codes that it can fail with, besides that of its timeout. None stands for any."""
        return None

    def access(self) -> Access:
        """Return what the step can touch. By default that is anything, so a rehearsal needs the author's consent."""
        return Access(unknown_code="unknown code", text=self.describe())

    def rehearsal_value(self) -> _Value | None:
        """Return the value that a rehearsal runs the step with, or None if it must skip the step."""
        return self.value

    def redirect_files(self, work: "Work", to_read: Render, to_write: Render) -> "Work":
        """Return the work with each path that it reads or writes replaced by the rehearsal's."""
        return work
