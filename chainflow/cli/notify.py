"""Define the `notify` commands, which test channels and manage undelivered messages."""

from typing import TYPE_CHECKING

import click

from chainflow.cli.options import ExitCode, api_context, command_line, format_option, workspace_options
from chainflow.protocols.errors import BadInput, counted

if TYPE_CHECKING:
    from chainflow.api.admin.outbox import MessageSummary

_selection_argument = click.argument("selection", nargs=-1, metavar="[ID|CHANNEL]...")


@click.group()
@workspace_options
def notify() -> None:
    """Test a channel; list, retry or drop undelivered messages."""


@notify.command()
@click.argument("channel")
@format_option()
@workspace_options
def test(channel: str, output: str) -> None:
    """Send a test message to a channel of chainflow.yaml."""
    from chainflow.api.admin.outbox import send_test
    from chainflow.cli.render import text

    result = send_test(api_context(), channel)
    if output == "json":
        text.print_json(result)
    elif error := result.error:
        text.echo(
            f"{text.coloured('error')}: {channel} did not get the message: {text.strip_control_codes(error)}",
            err=True,
        )
    else:
        text.echo(f"Sent a test message to {channel}.")
    click.get_current_context().exit(ExitCode.FAILED if result.error else ExitCode.OK)


@notify.command("list")
@format_option()
@workspace_options
def list_undelivered(output: str) -> None:
    """The messages that have not been delivered, and why."""
    from chainflow.api.admin.outbox import list_undelivered
    from chainflow.cli.render import text

    messages = list_undelivered(api_context())
    text.print_output(output, messages, *_message_table(messages) if messages else ["No message is waiting."])


@notify.command()
@_selection_argument
@format_option()
@workspace_options
def retry(selection: tuple[str, ...], output: str) -> None:
    """Send undelivered messages now. By default, all of them.

    Whatever else waits for the same channel is tried too.
    """
    from chainflow.api.admin.outbox import retry_messages
    from chainflow.cli.render import text

    result = retry_messages(api_context(), selection)
    count, left = len(result.delivered), result.undelivered
    if left:
        lines = [
            f"Delivered {count:,} of {counted(count + len(left), 'message')}.",
            "",
            *_message_table(left),
        ]
    else:
        lines = [f"Delivered {counted(count, 'message')}." if count else "No message is waiting."]
    text.print_output(output, result, *lines)
    click.get_current_context().exit(ExitCode.FAILED if result.undelivered else ExitCode.OK)


@notify.command()
@_selection_argument
@click.option("--all", "everything", is_flag=True, help="Drop every undelivered message.")
@format_option()
@workspace_options
def drop(selection: tuple[str, ...], everything: bool, output: str) -> None:
    """Give up on undelivered messages."""
    from chainflow.api.admin.outbox import drop_messages
    from chainflow.cli.render import text

    if bool(selection) == everything:
        raise BadInput(
            f"name messages or channels to drop, or else give --all. To see them: {command_line('notify', 'list')}"
        )
    dropped = drop_messages(api_context(), selection)
    text.print_output(output, {"dropped": dropped}, f"Dropped {counted(len(dropped), 'message')}.")


def _message_table(messages: list["MessageSummary"]) -> list[str]:
    from chainflow.cli.render.text import local_time, one_line, table

    rows = [
        (
            each.id,
            each.channel,
            local_time(each.queued_at),
            each.attempts,
            local_time(each.due_at),
            each.title,
        )
        for each in messages
    ]
    reasons = dict.fromkeys(f"{each.channel}: {one_line(each.undelivered_reason, 600)}" for each in messages)
    return [
        *table(("ID", "CHANNEL", "QUEUED", "TRIES", "NEXT TRY", "TITLE"), rows),
        "",
        *reasons,
        "",
        f"The scheduler and every run try again. To try now: {command_line('notify', 'retry')}",
        f"To give up: {command_line('notify', 'drop', 'ID')}",
    ]
