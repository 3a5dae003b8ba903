"""Parse a command, call one use case, render the result. A command's code is loaded only when it is called."""

import atexit
import gc
import io
import sys
from typing import Any

import click

from chainflow.cli import (
    approve,
    daemons,
    db,
    forecast,
    jobs,
    notify,
    operate,
    oracle,
    plan,
    rehearse,
    run,
    simulate,
    status,
    token,
    validate,
)
from chainflow.cli.options import ExitCode, with_profile, workspace_options
from chainflow.protocols.errors import BadInput, ChainflowError, InvalidDefinition, Refused
from chainflow.protocols.text import SHOW_ESCAPES

_SECTIONS = {
    "Writing": (
        *(
            validate.init,
            validate.validate,
            validate.render,
            simulate.simulate,
            simulate.graph,
            validate.schema,
        ),
        *(jobs.next_firings, oracle.import_, oracle.export),
    ),
    "Running": (run.run, daemons.scheduler, jobs.backfill, daemons.worker, rehearse.rehearse, operate.event),
    "Watching": (
        status.status,
        status.grid,
        plan.plan,
        status.show,
        status.logs,
        status.view,
        status.rejects,
        forecast.forecast,
        daemons.web,
    ),
    "Stepping in": (
        *(operate.stop, run.restart, operate.alter, run.resume, operate.abandon, approve.approve),
        *(jobs.enable, jobs.disable, notify.notify, token.token, db.db),
    ),
}
_ERROR_EXITS = {
    InvalidDefinition: ("", ExitCode.BAD_INPUT),
    BadInput: ("error: ", ExitCode.BAD_INPUT),
    Refused: ("refused: ", ExitCode.REFUSED),
    ChainflowError: ("error: ", ExitCode.FAILED),
}


class _Chainflow(click.Group):
    """Lists the commands in sections, and turns our errors into messages and exit codes."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{c.name:<9}", c.get_short_help_str(formatter.width - 13)) for c in commands]
                )

    def main(self, *arguments: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors=SHOW_ESCAPES)
        return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ChainflowError as error:
            label, code = next(entry for kind, entry in _ERROR_EXITS.items() if isinstance(error, kind))
            click.echo(with_profile(f"{label}{error}"), err=True)
            ctx.exit(code)


@click.group(
    cls=_Chainflow,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 fine; 1 failed or stopped; 2 bad input; 3 stalled; 4 refused.",
)
@click.version_option(package_name="chainflow", prog_name="chainflow")
@workspace_options
def chainflow() -> None:
    """Run batch that must not hang, lose work or miss its deadline.

    New here? Try: chainflow init demo
    """


def main() -> None:
    # Most of a short command is imports, which make no garbage, and its exit need not look for any.
    gc.set_threshold(250_000)
    atexit.register(gc.freeze)
    chainflow(prog_name="chainflow")
