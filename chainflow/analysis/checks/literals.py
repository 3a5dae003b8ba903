"""Find text that looks as if it would be filled in, and that reaches the step as it stands."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.definitions.chain import Chain
from chainflow.definitions.layers import Keys
from chainflow.definitions.model import section, texts_in

_REFERENCE = re.compile(r"\$\{(?:file:[^}]+|([A-Za-z_]\w*)(?::-[^}]*)?)\}")
_VAR = re.compile(r"\{\{\s*vars\.(\w+)[^}]*\}\}")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ssh")


def literal_references(chain: Chain) -> Iterator[ChainFinding]:
    """Warn of each `${NAME}` that nothing expands, and of each var in text that is never rendered."""
    data = chain.document.data
    for key in ("params", "needs", "jobs", "notify"):
        for path, text in texts_in(data.get(key), (key,)):
            yield from _unexpanded(path, text, path)
    for name, keys in section(data, "steps").items():
        step, place = chain.steps[name], ("steps", name)
        program: Any = (
            chain.programs.get(step.program or "") if chain.spec.steps[name].kind == "program" else {}
        )
        has_shell = any(PurePath(word).name in _SHELLS for word in step.run or ())
        for path, text in texts_in(
            (program or {}) | keys | ({"sql": step.sql} if step.sql_file else {}), place
        ):
            own = "sql_file" if step.sql_file and path[2] == "sql" else path[2]
            blamed = (*place, own, *path[3:]) if own in keys else (*place, "program")
            if path[-1] in ("shell", "sql") and (found := _VAR.search(text)) and found[1] in chain.vars:
                yield _finding(blamed, _unrendered_var_message(str(path[-1]), found[0]))
            if not ({"env", "shell"} & {*path[2:]} or (has_shell and path[2] == "run")):
                yield from _unexpanded(path, text, blamed)


def _unexpanded(path: Keys, text: str, blamed: Keys) -> Iterator[ChainFinding]:
    if path[-1] == "description" or not (found := _REFERENCE.search(text)):
        return
    advice = "A secret reaches a step through its 'env'."
    if variable := found[1]:
        use = "a parameter's default, which SQL can bind" if path[-1] == "sql" else "its place"
        advice = (
            f'Add vars: {{{variable.lower()}: "{found[0]}"}} to chainflow.yaml, and write'
            f" {{{{ vars.{variable.lower()} }}}} in {use}. If it is secret, pass it in a step's 'env' instead."
        )
    yield _finding(blamed, f"{found[0]} is not expanded here, and would stay as it is written. {advice}")


def _unrendered_var_message(key: str, tag: str) -> str:
    if key == "shell":
        return f'a shell script is never rendered. Add env: {{VALUE: "{tag}"}} and write "$VALUE" here.'
    return (
        f'SQL is never rendered. Add params: {{value: {{default: "{tag}"}}}} to the chain, and bind :value.'
    )


def _finding(path: Keys, message: str) -> ChainFinding:
    return ChainFinding("stays-literal", Severity.WARNING, 0, message, key=path)
