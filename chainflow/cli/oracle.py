"""Define the `import` and `export` commands, which move chains from Oracle and back."""

from pathlib import Path

import click

from chainflow.cli.options import ExitCode, api_context, format_option, workspace_option, workspace_options
from chainflow.protocols.states import Verdict


@click.command("import")
@click.argument("files", nargs=-1, required=True)
@click.option("--connection", metavar="NAME", help="The connection that PL/SQL runs on. [default: oracle]")
@click.option("--encoding", metavar="NAME", help="The encoding of the files, like cp1252. [default: utf-8]")
@click.option("--force", is_flag=True, help="Overwrite chains, programs and calendars of the same names.")
@click.option("--dry-run", is_flag=True, help="Say what would be written, and write nothing.")
@format_option()
@workspace_options
@click.pass_context
def import_(
    ctx: click.Context,
    files: tuple[str, ...],
    connection: str | None,
    encoding: str | None,
    force: bool,
    dry_run: bool,
    output: str,
) -> None:
    """Turn Oracle's DBMS_SCHEDULER scripts into chain files.

    FILES are scripts, folders of scripts, or CSV exports of USER_SCHEDULER_CHAIN_RULES and _STEPS. They are
    read together, in their order. The chains go into the workspace, and their jobs arrive disabled.
    """
    from chainflow.api.chains.oracle import import_scripts
    from chainflow.api.context import Context
    from chainflow.cli.render.oracle import print_import
    from chainflow.workspace.folder import Folder

    root = workspace_option()
    context = Context(Folder(Path(root).resolve())) if root and not Path(root).exists() else api_context()
    result = import_scripts(context, files, connection, encoding=encoding, force=force, dry_run=dry_run)
    print_import(result, output, dry_run=dry_run)
    if verdicts := {chain.verdict for chain in result.left_out}:
        ctx.exit(ExitCode.BAD_INPUT if Verdict.INVALID in verdicts else ExitCode.FAILED)


@click.command()
@click.argument("chain")
@format_option()
@workspace_options
def export(chain: str, output: str) -> None:
    """Write a chain as PL/SQL for DBMS_SCHEDULER.

    The script goes to standard output, and can be run again and again. What Oracle cannot express is
    refused, by name.
    """
    from chainflow.api.chains.oracle import export_chain
    from chainflow.cli.render.oracle import print_export

    print_export(export_chain(api_context(), chain), output)
