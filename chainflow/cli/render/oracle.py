"""Print the results of `import` and `export`."""

from collections.abc import Iterator
from typing import Any

import click

from chainflow.api.chains.oracle import ImportResult
from chainflow.cli.options import command_line
from chainflow.cli.render.text import coloured, echo, heading, print_json, strip_control_codes, warn
from chainflow.protocols.errors import Position, Problem


def print_import(result: ImportResult, output: str, *, dry_run: bool) -> None:
    if output == "json":
        print_json(_as_json(result))
        return
    # No line of the script is quoted, since it may hold a password.
    for each in result.left_out:
        reasons = (
            f"{p.position}: {coloured('error')}: {strip_control_codes(p.message)}"
            for p in each.problems or each.unknowns
        )
        echo(*reasons, f"{strip_control_codes(each.name)} was not imported.\n", err=True)
    if result.chains:
        echo(*_lines(result, dry_run))


def print_export(chain: str, script: str, todo: list[Problem], output: str) -> None:
    if output == "json":
        located = [_located(each.code, each.position, each.message) for each in todo]
        print_json({"chain": chain, "script": script, **({"todo": located} if todo else {})})
        return
    click.echo(script.encode(), nl=False)
    for each in todo:
        warn(f"{each.position}: {each.message}")


def _lines(result: ImportResult, dry_run: bool) -> Iterator[str]:
    yield from (f"{'would write' if dry_run else 'wrote'} {file}" for file in result.written)
    yield from (f"{file} is up to date" for file in result.chains.values() if file not in result.written)
    if not dry_run:
        yield f"To check the result: {command_line('validate')}"
    if result.chores:
        yield heading("What needs a person:")
        yield from (f"  {chore.position}: {strip_control_codes(chore.message)}" for chore in result.chores)


def _as_json(result: ImportResult) -> dict[str, Any]:
    return {
        "chains": [{"name": name, "file": file} for name, file in result.chains.items()],
        "written": result.written,
        "left_out": [
            {
                "name": each.name,
                "verdict": "invalid" if each.problems else "undecided",
                "reasons": [_located(p.code, p.position, p.message) for p in each.problems or each.unknowns],
            }
            for each in result.left_out
        ],
        "todo": [_located(*chore) for chore in result.chores],
    }


def _located(code: str, position: Position, message: str) -> dict[str, Any]:
    return {"code": code, "file": position.file, "line": position.line or None, "message": message}
