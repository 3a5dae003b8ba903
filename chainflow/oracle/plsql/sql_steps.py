"""Split a `sql` step into statements for Oracle, and convert it to and from a program's PL/SQL block."""

from collections.abc import Iterator

from chainflow.definitions.sql import parser
from chainflow.oracle.plsql.evaluation import evaluate_constant
from chainflow.oracle.plsql.expressions import read_expression
from chainflow.oracle.plsql.literals import literal
from chainflow.oracle.plsql.source import ScriptSource, Text
from chainflow.oracle.plsql.tokens import SLASH, PlsqlToken, split_at, tokenize
from chainflow.protocols.errors import TextError

_OPENS_A_BLOCK = ("BEGIN", "DECLARE", "<<")
_STORED_CODE = ("PROCEDURE", "FUNCTION", "PACKAGE", "TRIGGER", "TYPE")
_BEFORE_ITS_KIND = ("OR", "REPLACE", "EDITIONABLE", "NONEDITIONABLE")


def statements(script: str) -> list[str]:
    """Split as SQL*Plus does: SQL ends at `;`, which is not sent, and PL/SQL only at a lone `/`. Raises TextError."""
    runs: list[list[PlsqlToken]] = [[]]
    for token in tokenize(script):
        if token.kind == SLASH or (token.key == ";" and not _is_plsql(runs[-1])):
            runs.append([])
        else:
            runs[-1].append(token)
    return [
        script[run[0].start : run[-1].end] + (";" if _is_plsql(run) and run[-1].key != ";" else "")
        for run in runs
        if run
    ]


def placeholders(statement: str) -> Iterator[tuple[str, int]]:
    """Yield each `:name` with its offset. Stored code has none, since its `:new` and `:old` are a trigger's."""
    if (first := next(tokenize(statement), None)) and first.key != "CREATE":
        yield from parser.placeholders(statement, "oracle")


def as_block(action: str) -> str:
    """Return a PLSQL_BLOCK action as a whole block. Oracle wraps it in one, so `tidy_up;` is a valid action."""
    try:
        tokens = [token for token in tokenize(action) if token.kind != SLASH]
    except TextError:
        return action
    if tokens and tokens[0].key in _OPENS_A_BLOCK and "END" in (token.key for token in tokens[-3:]):
        return action.strip()
    unfinished = "\n;" if tokens and tokens[-1].key != ";" else ""
    return f"BEGIN\n{action.strip()}{unfinished}\nEND;"


def wrapped(script: str) -> str:
    """Return one block that does all that the script does. Raises TextError."""
    found = statements(script)
    if len(found) == 1 and next(tokenize(found[0])).key in _OPENS_A_BLOCK:
        is_whole = script.count(found[0]) and all(token.kind != SLASH for token in tokenize(script))
        return script.strip() if is_whole else found[0]
    body = "".join(f"  EXECUTE IMMEDIATE {literal(each, '    ')};\n" for each in found)
    return f"BEGIN\n{body}END;"


def unwrapped(action: str) -> str | None:
    """Return the statements of a block that does nothing but execute them, or None for any other block."""
    try:
        tokens = list(tokenize(action))
        if [token.key for token in tokens[:1] + tokens[-3:]] != ["BEGIN", ";", "END", ";"]:
            return None
        found = [_executed(run, action) for run in split_at(";", tokens[1:-3])]
        if not all(each and statements(each) == [each] for each in found):
            return None
    except TextError:
        return None
    ended = [each + ("\n/" if each.endswith(";") else ";") for each in found]
    return "\n".join([*ended[:-1], found[-1]])


def _executed(tokens: list[PlsqlToken], action: str) -> str:
    if [token.key for token in tokens[:2]] != ["EXECUTE", "IMMEDIATE"] or not tokens[2:]:
        return ""
    code = evaluate_constant(read_expression(tokens[2:], ScriptSource(action, "")))
    return code.value if isinstance(code, Text) and not code.unknown else ""


def _is_plsql(tokens: list[PlsqlToken]) -> bool:
    keys = [token.key for token in tokens[:5] if token.key not in _BEFORE_ITS_KIND] + ["", ""]
    return keys[0] in _OPENS_A_BLOCK or (keys[0] == "CREATE" and keys[1] in _STORED_CODE)
