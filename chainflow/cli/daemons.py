"""Define the commands that run until they are stopped: `scheduler`, `worker` and `web`."""

import os

import click

from chainflow.cli.options import folder, format_option, split_names, workspace_options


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
    import logging

    from chainflow.api.admin.workers import run_worker

    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("chainflow").setLevel(logging.INFO)
    run_worker(folder(), split_names(queues), max_parallel or os.cpu_count() or 1)


@click.command()
@click.option("--prefix", default="chainflow", show_default=True, help="What the roles' names begin with.")
@click.option("--schema", default="public", show_default=True, help="The schema that holds the store.")
@format_option()
@workspace_options
def grants(prefix: str, schema: str, output: str) -> None:
    """Print the SQL for PostgreSQL's author, runner and viewer roles.

    It changes nothing. To apply it, pipe it into psql as the owner of the store.
    """
    from chainflow.api.admin.publish import grants_script
    from chainflow.cli.render import text

    sql = grants_script(prefix, schema)
    if output == "json":
        text.print_json({"sql": sql})
    else:
        text.echo(sql)


@click.command()
@format_option()
@workspace_options
def publish(output: str) -> None:
    """Make this workspace's chains the ones that the runner role may run."""
    from chainflow.api.admin.publish import publish
    from chainflow.cli.render import text

    publication = publish(folder())
    if output == "json":
        text.print_json(publication._asdict())
    else:
        text.echo(f"Published. Chains {publication}")


COMMANDS: tuple[click.Command, ...] = (worker,)
DB_COMMANDS: tuple[click.Command, ...] = (grants, publish)
