"""Define the command `approve`."""

import sys

import click

from chainflow.cli.options import api_context, format_option, reason_option, workspace_options


@click.command()
@click.argument("run", required=False)
@click.argument("step", required=False)
@click.option("--reject", is_flag=True, help="Reject it, which fails the step. It wants a --reason.")
@reason_option
@click.option("--fingerprint", metavar="HASH", help="Decide only if this is still what is asked.")
@format_option()
@workspace_options
def approve(
    run: str | None, step: str | None, reject: bool, reason: str | None, fingerprint: str | None, output: str
) -> None:
    """Approve or reject a step that waits for people.

    With no arguments, it lists what waits for you. With only a RUN, it shows what that asks for, and decides nothing.
    On a terminal it asks you to confirm what it shows, unless you give the --fingerprint.
    """
    from chainflow.api.approvals import decide as api
    from chainflow.cli.render import approvals as render
    from chainflow.cli.render.text import echo, print_output, warn
    from chainflow.protocols.approvals import DecisionKind

    context = api_context()
    if run is None or step is None:
        if reject or reason or fingerprint:
            raise click.UsageError("To decide, name the run and the step.")
        if run is None:
            render.print_pending(context, api.list_approvals(context), output)
        else:
            render.print_views(api.approvals_in_run(context, run), output)
        return
    shown = api.get_approval(context, run, step)
    if not (shown.cannot_reject if reject else shown.cannot_approve):
        echo(*render.request_lines(shown.approval), "", err=output == "json", verbatim=True)
        if fingerprint is None and sys.stdin.isatty():
            click.confirm("Reject this?" if reject else "Approve this?", abort=True, err=True)
            fingerprint = shown.approval.fingerprint
    decision = DecisionKind.REJECTED if reject else DecisionKind.APPROVED
    # By number, since a chain's name may mean a later run by now.
    result = api.decide(context, shown.approval.run, shown.approval.step, decision, reason, fingerprint)
    print_output(output, result, result.message)
    for warning in result.warnings:
        warn(warning)
