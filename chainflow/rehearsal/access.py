"""Work out from a step's definition which code, files and databases it can touch."""

import os
import re

from chainflow.definitions.sql import parser
from chainflow.definitions.steps import Step
from chainflow.kinds.base import Access

_COMMENT = r"/\*.*?\*/|--[^\n]*"
_GAP = rf"(?:\s|{_COMMENT})++"
# Strings are searched too, since a procedure may execute them.
_LEAVES_THE_DATABASE = re.compile(
    rf"""\A(?:{_GAP})?(ATTACH|VACUUM\b.*\bINTO|PRAGMA\b.*_store_directory)\b
    | \b(COPY)\b[^;]*\b(?:TO|FROM)(?:{_GAP})?(?:PROGRAM\b|E?'|\$)
    | \b((?:ALTER|CREATE|DROP){_GAP}
        (?:SYSTEM|DATABASE|ROLE|USER|GROUP|TABLESPACE|SUBSCRIPTION|SERVER|FOREIGN{_GAP}(?:DATA|TABLE)))\b
    | \b((?:DROP|REASSIGN){_GAP}OWNED | ON{_GAP}(?:DATABASE|TABLESPACE))\b
    | \A(?:{_GAP})?(GRANT|REVOKE)\b(?!.*\bON\b)
    | \b(dblink\w* | http_\w+ | lo_export | pg_file_(?:write|rename|unlink) | pg_(?:terminate|cancel)_backend
        | pg_reload_conf | pg_\w+_replication_slot)"?(?:{_GAP})?\(""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def external_access_in(script: str) -> str | None:
    """Return the first words by which SQL could act beyond the database that it runs in, if any."""
    # Dialects disagree on where a comment or a statement ends, so no reading may hide a way out.
    for dialect in parser.DIALECTS:
        for statement in parser.statements(script, dialect):
            for text in (statement, parser.without_comments(statement, dialect)):
                if found := _LEAVES_THE_DATABASE.search(text):
                    return " ".join(found[found.lastindex or 0].split())
    return None


def access_of(step: Step) -> Access:
    """Return what the step's kind says that it touches, together with its connection and its partition's needs."""
    access, split = step.traits.access(), step.partition
    ranges = split.ranges if split else None
    if split and split.sql:
        access = access._replace(
            sql=f"{split.sql}\n;\n{access.sql}",
            text=f"{split.sql} {access.text}",
            connections=_plus(access.connections, split.connection),
        )
    if step.cwd:
        paths = (step.cwd, *(os.path.join(step.cwd, path) for path in access.paths))
        access = access._replace(paths=paths)
    return access._replace(
        functions=_plus(access.functions, split.function if split else None),
        connections=_plus(access.connections, step.connection, ranges.connection if ranges else None),
        paths=_plus(access.paths, split.files if split else None),
    )


def _plus(names: tuple[str, ...], *more: str | None) -> tuple[str, ...]:
    return (*names, *filter(None, more))
