"""Define the options, the exit codes and the context that the commands share."""

from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TypeVar

import click

from chainflow.protocols.text import hints_for_profile

if TYPE_CHECKING:
    from chainflow.api.context import Context
    from chainflow.api.selection import Selection

_F = TypeVar("_F", bound=Callable[..., Any])


class ExitCode(IntEnum):
    """Names the exit codes of every command."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    STALLED = 3
    REFUSED = 4


def workspace_options(command: _F) -> _F:
    """Add `--workspace`, `--profile` and `--db`, which may stand before or after the command's name."""

    def remember(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None:
            ctx.meta[f"chainflow.{option.name}"] = value

    for name, metavar, text in (
        ("--db", "URL", "The store. [env: CHAINFLOW_DB; default: .chainflow/state.db]"),
        ("--profile", "NAME", "A profile of chainflow.yaml, with its own store. [env: CHAINFLOW_PROFILE]"),
        ("--workspace", "DIR", "The workspace. [env: CHAINFLOW_WORKSPACE; default: here]"),
    ):
        command = click.option(name, metavar=metavar, help=text, expose_value=False, callback=remember)(
            command
        )
    return command


def combine(*decorators: Callable[[Any], Any]) -> Callable[[_F], _F]:
    """Make one decorator of several options, which the help lists in this order."""

    def decorate(command: _F) -> _F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def workspace_option() -> str | None:
    return click.get_current_context().meta.get("chainflow.workspace")


def api_context() -> "Context":
    """Return the context for a use case: this command's workspace and store, and the user who typed it."""
    from chainflow.api.context import Context
    from chainflow.workspace.folder import Folder

    meta = click.get_current_context().meta
    return Context(Folder.at(workspace_option(), meta.get("chainflow.db"), meta.get("chainflow.profile")))


def with_profile(text: str) -> str:
    """Have the commands that our own text suggests use the profile that this one was given."""
    context = click.get_current_context(silent=True)
    return hints_for_profile(text, context.meta.get("chainflow.profile") if context else None)


def command_line(*words: object, profile: str | None = None) -> str:
    """Return a command to type next, pointed at the same workspace, profile and store as this one."""
    from chainflow.connections.secrets import without_password
    from chainflow.protocols.text import shell_word

    meta = click.get_current_context().meta
    given = {name: meta.get(f"chainflow.{name}") for name in ("workspace", "profile", "db")}
    given["profile"] = profile or given["profile"]
    location = [
        word for name, value in given.items() if value for word in (f"--{name}", without_password(value))
    ]
    return " ".join(map(shell_word, ["chainflow", *map(str, words), *location]))


def format_option(*more: str) -> Callable[[_F], _F]:
    choices = click.Choice(["text", "json", *more], case_sensitive=False)
    return click.option("--format", "output", type=choices, default="text", help="How to print the result.")


def parse_pairs(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Read a repeatable NAME=VALUE option."""
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"'{text}' has no '='. Write {option.metavar}.")
        if found.setdefault(name.strip(), value) != value:
            raise click.BadParameter(f"'{name}' is given twice, with different values.")
    return found


params_option = click.option(
    "-p",
    "--param",
    "params",
    metavar="NAME=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="A parameter. Repeatable.",
)
waive_option = click.option(
    "--waive",
    metavar="CHAIN[:DATE]",
    multiple=True,
    help="Go without this need. It wants a --reason. Repeatable.",
)
span_options = combine(
    click.option("--from", "first", metavar="DATE", help="The first date, or a month like 2026-03."),
    click.option("--to", "last", metavar="DATE", help="The last date. A month counts to its end."),
)
selection_options = combine(
    click.option(
        "--owner", "owners", metavar="NAME", multiple=True, help="Only this owner's chains. Repeatable."
    ),
    click.option(
        "--tag", "tags", metavar="TAG", multiple=True, help="Only chains with this tag. Repeatable."
    ),
)
downstream_option = click.option(
    "--downstream", is_flag=True, help="Also redo every instance that used this one, and so on down."
)
detach_option = click.option(
    "--detach", is_flag=True, help="Hand it to the scheduler, so that it outlives this terminal."
)
reason_option = click.option("--reason", metavar="TEXT", help="Why, for the audit trail.")


def split_names(given: tuple[str, ...]) -> list[str]:
    """Split repeated arguments at commas too, since Oracle takes a list of steps as `a,b`."""
    return [name.strip() for text in given for name in text.split(",") if name.strip()]


def selection(owners: tuple[str, ...], tags: tuple[str, ...]) -> "Selection":
    """Read the values of `selection_options`."""
    from chainflow.api.selection import Selection

    return Selection([owner.strip() for owner in owners], split_names(tags) or tags)
