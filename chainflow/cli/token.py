"""Define the `token` commands, which manage personal tokens for the web pages and the HTTP API."""

import click

from chainflow.cli.options import api_context, format_option, workspace_options
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import counted


@click.group()
@workspace_options
def token() -> None:
    """Create, list or revoke personal tokens for the web."""


@token.command()
@click.argument("name")
@click.option("--expires", metavar="SPAN", default="90d", help="How long it lasts, at most 366d. [90d]")
@click.option("--note", metavar="TEXT", help="What it is for.")
@format_option()
@workspace_options
def create(name: str, expires: str, note: str | None, output: str) -> None:
    """Make a token for one of the people in chainflow.yaml.

    It is shown only this once. It works as a bearer token, and on the sign-in page.
    """
    from chainflow.api.people.tokens import create_token
    from chainflow.cli.render import text

    new = create_token(api_context(), name, expires, note, utc_now())
    if output == "text":
        until = text.local_time(new.expires_at)
        text.echo(f"Token {new.id} for {new.person}, until {until}. It is not shown again:", err=True)
    text.print_output(output, new, new.token)


@token.command("list")
@format_option()
@workspace_options
def list_all(output: str) -> None:
    """The tokens, without their secrets."""
    from chainflow.api.people.tokens import list_tokens
    from chainflow.cli.render import text

    tokens = list_tokens(api_context(), utc_now())
    rows = [(t.id, t.person, t.state, text.local_time(t.expires_at), t.created_by, t.note) for t in tokens]
    lines = text.table(("ID", "PERSON", "STATE", "EXPIRES", "CREATED BY", "NOTE"), rows)
    text.print_output(output, tokens, *lines if tokens else ["There are no personal tokens."])


@token.command()
@click.argument("wanted", metavar="ID|NAME")
@format_option()
@workspace_options
def revoke(wanted: str, output: str) -> None:
    """End a token and its sessions, or all those of a person."""
    from chainflow.api.people.tokens import revoke_tokens
    from chainflow.cli.render import text

    result = revoke_tokens(api_context(), wanted, utc_now())
    tokens, sessions = counted(len(result.revoked), "token"), counted(result.sessions, "session")
    text.print_output(output, result, f"Revoked {tokens}, and ended {sessions}.")
