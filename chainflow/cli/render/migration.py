"""What `import` and `export` print."""

from collections.abc import Iterator
from typing import Any

import click

from chainflow.api.chains.oracle_import import Import
from chainflow.cli.options import command_line
from chainflow.cli.render.text import coloured, heading, inert, print_json, say, warn
from chainflow.protocols.errors import Position, Problem


def print_import(result: Import, output: str, *, dry_run: bool) -> None:
    if output == "json":
        print_json(_as_json(result))
        return
    # No line of the script is quoted, since it may hold a password.
    for each in result.left_out:
        reasons = (
            f"{p.position}: {coloured('error')}: {inert(p.message)}" for p in each.problems or each.doubts
        )
        say(*reasons, f"{inert(each.name)} was not imported.\n", err=True)
    if result.chains:
        say(*_lines(result, dry_run))


def print_export(chain: str, script: str, todo: list[Problem], output: str) -> None:
    if output == "json":
        located = [_located(each.code, each.position, each.message) for each in todo]
        print_json({"chain": chain, "script": script, **({"todo": located} if todo else {})})
        return
    click.echo(script.encode(), nl=False)
    for each in todo:
        warn(f"{each.position}: {each.message}")


def _lines(result: Import, dry_run: bool) -> Iterator[str]:
    yield from (f"{'would write' if dry_run else 'wrote'} {file}" for file in result.written)
    yield from (f"{file} is up to date" for file in result.chains.values() if file not in result.written)
    if not dry_run:
        yield f"To check the result: {command_line('validate')}"
    if result.chores:
        yield heading("What needs a person:")
        yield from (f"  {chore.position}: {inert(chore.message)}" for chore in result.chores)


def _as_json(result: Import) -> dict[str, Any]:
    return {
        "chains": [{"name": name, "file": file} for name, file in result.chains.items()],
        "written": result.written,
        "left_out": [
            {
                "name": each.name,
                "verdict": "invalid" if each.problems else "undecided",
                "reasons": [_located(p.code, p.position, p.message) for p in each.problems or each.doubts],
            }
            for each in result.left_out
        ],
        "todo": [_located(*chore) for chore in result.chores],
    }


def _located(code: str, position: Position, message: str) -> dict[str, Any]:
    return {"code": code, "file": position.file, "line": position.line or None, "message": message}
