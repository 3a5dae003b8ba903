"""Define the commands that run until they are stopped: `scheduler`, `worker` and `web`."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from chainflow.cli.options import api_context, split_names, workspace_options
from chainflow.protocols.environment import SCHEDULER_SLOTS
from chainflow.protocols.errors import BadInput

if TYPE_CHECKING:
    from chainflow.web.app import Site

LOOPBACK = "127.0.0.1"


@click.command()
@click.option(
    "-q",
    "--queue",
    "queues",
    metavar="NAME",
    multiple=True,
    help="Repeatable. [default: the queue 'default']",
)
@click.option(
    "--max-parallel",
    type=click.IntRange(1),
    metavar="N",
    help="How many steps may work here at once. [default: one for each processor]",
)
@workspace_options
def worker(queues: tuple[str, ...], max_parallel: int | None) -> None:
    """Run the steps that schedulers and runs put on queues, until stopped.

    It needs a PostgreSQL store and a Redis broker. Ctrl-C or SIGTERM lets its steps finish; a second one cuts
    them off.
    """
    from chainflow.api.admin.daemons import run_worker

    _log_to_stderr()
    run_worker(api_context(), split_names(queues), max_parallel or os.cpu_count() or 1)


@click.command()
@click.option(
    "--max-parallel",
    type=click.IntRange(1),
    metavar="N",
    default=SCHEDULER_SLOTS,
    show_default=True,
    help="How many steps may work at once, over all runs.",
)
@workspace_options
def scheduler(max_parallel: int) -> None:
    """Fire the enabled jobs at their times, until stopped.

    Ctrl-C or SIGTERM lets runs at work finish, and leaves those that only wait to the next scheduler.
    A second one stops them.
    """
    from chainflow.api.admin.daemons import run_scheduler

    _log_to_stderr()
    run_scheduler(api_context(), max_parallel)


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", default=8080, help="0 for any free one. [8080]"
)
@click.option("--host", metavar="ADDRESS", help=f"Where to listen. [{LOOPBACK}]")
@click.option("--url", metavar="URL", help="The address that people type, behind a proxy or by another name.")
@click.option("--no-shared-tokens", is_flag=True, help="Let in only named people.")
@workspace_options
def web(port: int, host: str | None, url: str | None, no_shared_tokens: bool) -> None:
    """Watch and repair runs in a browser.

    It prints two links: the operator's can act, and the viewer's can only look. Their tokens are new at each start,
    unless CHAINFLOW_WEB_OPERATOR_TOKEN and CHAINFLOW_WEB_VIEWER_TOKEN give them. People can also sign in by name:
    see `chainflow token`.
    """
    if missing := [
        name for name in ("flask", "waitress", "prometheus_client", "authlib") if not find_spec(name)
    ]:
        raise BadInput(
            f"the web pages need the extra 'web', and {missing[0]} is not installed."
            " In chainflow's folder, run: pip install '.[web]'"
        )
    from chainflow.web.address import Address, read_url
    from chainflow.web.server import serve

    address = Address(host or LOOPBACK, port, read_url(url) if url else None)
    serve(api_context().folder, address, _print_links, shared_tokens=not no_shared_tokens)


def _print_links(site: "Site") -> None:
    from chainflow.cli.render.text import echo, warn

    address, tokens = site.address, site.tokens
    echo(
        f"Serving {site.folder.root} until Ctrl-C. Open {'one of these' if tokens.by_role else 'this'}:",
        err=True,
    )
    if not tokens.by_role:
        echo(f"  {address.url}")
    for role, token in reversed(tokens.by_role.items()):
        key = f" with the token in {role.variable}" if role in tokens.given else f"?token={token}"
        echo(f"  {role + ':':<9} {address.url}{key}")
    if not address.is_loopback and not address.is_encrypted:
        warn(
            "other machines can reach this port, and tokens cross the network in the clear."
            " Put a proxy with TLS in front, and name it with --url https://..."
        )


def _log_to_stderr() -> None:
    import logging

    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("chainflow").setLevel(logging.INFO)
