"""Translate Oracle's programs: executables become `run`, and PL/SQL becomes `sql`."""

import re
from datetime import datetime
from fractions import Fraction

from pydantic import ValidationError

from chainflow.analysis.findings import Severity
from chainflow.definitions.model import KnownNames
from chainflow.definitions.steps import Program
from chainflow.oracle.catalog.entries import Entry
from chainflow.oracle.plsql.evaluation import unknown_in
from chainflow.oracle.plsql.literals import literal
from chainflow.oracle.plsql.names import OracleName
from chainflow.oracle.plsql.source import Text
from chainflow.oracle.plsql.sql_steps import as_block, unwrapped
from chainflow.oracle.translation.draft import ChainDraft, Keys, first_reason, verbatim
from chainflow.oracle.translation.passwords import MASK, masked, masked_arguments, names_a_secret

STUB_PROGRAM = {
    "run": ["false"],
    "enabled": False,
    "description": "A stand-in. Say what it does, and enable it.",
}

_HANDLED = ("program_name", "program_type", "program_action", "number_of_arguments", "enabled", "comments")
_TIMES = ("job_start", "job_scheduled_start")
_MAX_ARGUMENTS = 255


class _CannotImport(Exception):
    """Raised for a program that cannot be imported. Its text finishes the sentence 'the program X ...'."""


def program_for(step: Entry, name: OracleName, draft: ChainDraft) -> tuple[str, Keys]:
    """Return the name and keys of a step's program. One that cannot be imported gets a stub that fails."""
    entry = draft.catalog.find("program", name)
    written = (entry.name if entry else draft.catalog.resolved(name)).written
    if entry:
        try:
            keys = _validated(_work(entry, step, draft))
            return written, keys | _state(entry, draft) | draft.description(entry)
        except _CannotImport as reason:
            draft.remark(entry.name.span, "program", f"the program {written} {reason}.")
    elif written not in draft.stubs:
        message = f"the program {written} is not defined here, so what it does is not known."
        draft.remark(name.span, "missing-program", message, Severity.WARNING)
        draft.undefined.append(written)
    return written, add_stub(written, draft)


def add_stub(name: str, draft: ChainDraft) -> Keys:
    draft.stubs.add(name)
    return STUB_PROGRAM


def _work(entry: Entry, step: Entry, draft: ChainDraft) -> Keys:
    kind, action = entry.text("program_type").strip().upper(), entry.text("program_action")
    _check_known(entry, draft)
    if not action.strip() or "\0" in action:
        raise _CannotImport("has no action that could run")
    draft.remark_on_unhandled(entry, _HANDLED)
    known = draft.catalog.passwords
    match kind:
        case "EXECUTABLE":
            words = [_command_argument(argument, step, draft) for argument in _arguments(entry, draft)]
            keys: Keys = {"run": masked_arguments([*_command(entry, bool(words), draft), *words], known)}
        case "EXTERNAL_SCRIPT":
            keys = {"shell": masked(action, known)}
        case "PLSQL_BLOCK":
            block = unwrapped(action) or as_block(action)
            keys = {"sql": masked(block, known), "connection": draft.declare_connection()}
        case "STORED_PROCEDURE":
            values = ", ".join(_sql_argument(argument, step, draft) for argument in _arguments(entry, draft))
            call = action.strip().rstrip(";") + (f"({values})" if values else "")
            keys = {"sql": masked(f"BEGIN {call}; END;", known), "connection": draft.declare_connection()}
        case _:
            raise _CannotImport(f"is of type {kind or 'NULL'}, which has no counterpart")
    if MASK in str(keys):
        name = entry.name.written
        message = f"a password in {name} was not copied. Replace {MASK}, then enable the program."
        draft.remark(entry.name.span, "password", message)
        keys["enabled"] = False
    return keys


def _check_known(entry: Entry, draft: ChainDraft) -> None:
    if unknown := entry.unknown or unknown_in(entry.attributes.get("program_type")):
        raise _CannotImport(f"is left out, since {unknown.reason}")
    action = entry.attributes.get("program_action")
    for text, span, unknown in action.pieces if isinstance(action, Text) else ():
        # A shell has uses for `&` that SQL*Plus takes for variables, such as 2>&1.
        if unknown and text.startswith("&"):
            draft.remark(span, "program", f"{text} is kept as it stands. If it is SQL*Plus's, fill it in.")
        elif unknown:
            raise _CannotImport(f"is left out, since {unknown.reason}")


def _validated(keys: Keys) -> Keys:
    try:
        Program.model_validate(keys, context=KnownNames(params=()))
    except ValidationError as error:
        raise _CannotImport(f"is left out: {first_reason(error)}") from None
    return keys


def _state(entry: Entry, draft: ChainDraft) -> Keys:
    enabled, name = entry.attributes.get("enabled"), entry.name.written
    if enabled is False:
        draft.remark(entry.name.span, "program", f"the program {name} is disabled, as in the script.")
        draft.disabled.add(name)
        return {"enabled": False}
    if enabled is None:
        draft.remark(entry.name.span, "program", f"the script never enables {name}, but it arrives enabled.")
    return {}


def _command(entry: Entry, has_arguments: bool, draft: ChainDraft) -> list[str]:
    action = entry.text("program_action").strip()
    if has_arguments or len(words := action.split()) == 1:
        return [verbatim(action)]
    name = entry.name.written
    message = f"the action of {name} was cut into arguments at its spaces. Check that this is right."
    draft.remark(entry.name.span, "program", message)
    return [verbatim(word.strip("'\"")) for word in re.findall(r"""'[^']*'|"[^"]*"|\S+""", " ".join(words))]


def _arguments(entry: Entry, draft: ChainDraft) -> list[Entry]:
    defined = {draft.count(part, "argument_position", "n").get("n", 0): part for part in entry.parts}
    count = max(draft.count(entry, "number_of_arguments", "n").get("n", 0), *defined, 0)
    if count > _MAX_ARGUMENTS or 0 in defined:
        raise _CannotImport("has an argument whose position is not known, or not from 1 to 255")
    for position in range(1, count + 1):
        given = defined[position].attributes if position in defined else {}
        if not given.keys() & {"default_value", "metadata_attribute"}:
            raise _CannotImport(f"has no value for argument {position}")
    return [defined[position] for position in range(1, count + 1)]


def _command_argument(argument: Entry, step: Entry, draft: ChainDraft) -> str:
    if argument.text("metadata_attribute").lower() in _TIMES:
        return "{{ planned }}"
    if argument.text("metadata_attribute").lower() == "job_name":
        return "{{ run.job or run.chain }}"
    return verbatim(_default(argument, step, draft) or "")


def _sql_argument(argument: Entry, step: Entry, draft: ChainDraft) -> str:
    if argument.text("metadata_attribute").lower() in _TIMES:
        return ":planned"
    if isinstance(moment := argument.attributes.get("default_value"), datetime):
        return f"TIMESTAMP '{moment:%Y-%m-%d %H:%M:%S}'"
    text = _default(argument, step, draft)
    return "NULL" if text is None else literal(text)


def _default(argument: Entry, step: Entry, draft: ChainDraft) -> str | None:
    value = argument.attributes.get("default_value")
    if metadata := argument.text("metadata_attribute").lower():
        if metadata != "job_subname":
            raise _CannotImport(f"takes the metadata argument {metadata.upper()}, which has no counterpart")
        return step.name.key
    if names_a_secret(argument.text("argument_name")):
        return MASK
    if unknown := unknown_in(value):
        raise _CannotImport(f"is left out, since {unknown.reason}")
    if isinstance(value, Fraction):
        return str(value) if value.denominator == 1 else str(float(value))
    if isinstance(value, Text):
        return value.value.replace("\0", "")
    return None if value is None else str(value)


def depends_on_step(name: OracleName, draft: ChainDraft) -> bool:
    """Return whether the program is told which step runs it, so that each step needs a copy of its own."""
    entry = draft.catalog.find("program", name)
    arguments = entry.parts if entry else ()
    return any(each.text("metadata_attribute").lower() == "job_subname" for each in arguments)
