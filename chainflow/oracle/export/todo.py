"""List what a person must change in an exported script before Oracle can run it."""

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath

from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.protocols.errors import Problem

_FROM_HERE = re.compile(r"(?<![\w./$})-])\.\.?/[^\s;&|)'\"]*")
_RELATIVE_COMMAND = re.compile(r"(?:^|[;&|])[ \t]*+(\w[\w.-]*+/[^\s;&|)]*)", re.MULTILINE)
_SCRIPT_FILE = re.compile(r"(?<!\S)\w[\w./-]*\.(?:sh|ksh|bash|py|pl|rb|jar|sql)(?![^\s;&|])")


def todo_of(chain: Chain) -> list[Problem]:
    """Return the to-dos of a chain and of those that it nests."""
    chains, waiting = {}, [chain]
    while waiting:
        if (each := waiting.pop(0)).name not in chains:
            chains[each.name] = each
            waiting += each.children.values()
    return [todo for each in chains.values() for todo in _path_todo(each)]


def _path_todo(chain: Chain) -> Iterator[Problem]:
    for name, step in chain.steps.items():
        if path := next(_relative_paths(step), None):
            message = (
                f"step {name} runs {path[:200]!r}, a relative path. Oracle does not start in the workspace's"
                " folder, so write the full path on the database's host."
            )
            yield Problem(chain.document.key_position(["steps", name]), message, "relative-path")


def _relative_paths(step: Step) -> Iterator[str]:
    if step.run and not (step.run[0].startswith("/") or PureWindowsPath(step.run[0]).is_absolute()):
        yield step.run[0]
    if step.shell:
        yield from _RELATIVE_COMMAND.findall(step.shell)
    for text in step.run or [step.shell or ""]:
        yield from _FROM_HERE.findall(text) + _SCRIPT_FILE.findall(text)
