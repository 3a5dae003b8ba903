"""Print the results of `import` and `export`."""

from collections.abc import Iterator

import click

from chainflow.api.chains.oracle import ExportResult, ImportResult
from chainflow.cli.options import command_line
from chainflow.cli.render.text import coloured, echo, heading, print_json, strip_control_codes, warn
from chainflow.protocols.text import SHOW_ESCAPES


def print_import(result: ImportResult, output: str, *, dry_run: bool) -> None:
    if output == "json":
        print_json(result)
        return
    # No line of the script is quoted, since it may hold a password.
    for each in result.left_out:
        reasons = (
            f"{p.position}: {coloured('error')}: {strip_control_codes(p.message)}" for p in each.reasons
        )
        echo(*reasons, f"{strip_control_codes(each.name)} was not imported.\n", err=True)
    if result.chains:
        echo(*_lines(result, dry_run))


def print_export(result: ExportResult, output: str) -> None:
    if output == "json":
        print_json(result)
        return
    click.echo(result.script.encode(errors=SHOW_ESCAPES), nl=False)
    for remark in result.todo:
        warn(f"{remark.position}: {remark.message}")


def _lines(result: ImportResult, dry_run: bool) -> Iterator[str]:
    yield from (f"{'would write' if dry_run else 'wrote'} {file}" for file in result.written)
    yield from (f"{file} is up to date" for _, file in result.chains if file not in result.written)
    if not dry_run:
        yield f"To check the result: {command_line('validate')}"
    if result.todo:
        yield heading("What needs a person:")
        yield from (f"  {remark.position}: {strip_control_codes(remark.message)}" for remark in result.todo)
