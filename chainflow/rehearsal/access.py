"""What a step's definition says of its ways to the world."""

import re
from collections.abc import Iterator

from chainflow.definitions.sql import parser
from chainflow.definitions.steps import Step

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
    """The first words by which SQL could act beyond the database that it runs in."""
    # Dialects disagree on where a comment or a statement ends, so no reading may hide a way out.
    for dialect in parser.DIALECTS:
        for statement in parser.statements(script, dialect):
            for text in (statement, parser.without_comments(statement, dialect)):
                if found := _LEAVES_THE_DATABASE.search(text):
                    return " ".join(found[found.lastindex or 0].split())
    return None


def sql_of(step: Step) -> str:
    return step.sql or (step.chunk and step.chunk.read.sql) or ""


def functions_of(step: Step) -> list[str]:
    """The user's Python that the step calls, each as module:name."""
    stages = (step.chunk.read.python, step.chunk.process, step.chunk.write.python) if step.chunk else ()
    planner = step.partition.function if step.partition else None
    return list(filter(None, (step.python, *stages, planner)))


def runs_code(step: Step) -> bool:
    return step.kind in ("run", "shell") or bool(functions_of(step))


def connections_of(step: Step) -> Iterator[str]:
    holders = (step, step.partition and step.partition.ranges)
    ends = (step.chunk.read, step.chunk.write) if step.chunk else ()
    return (holder.connection for holder in (*holders, *ends) if holder and holder.connection)


def paths_of(step: Step) -> Iterator[str]:
    """The files and patterns that it is known to need: a program, those it waits for, those it is split by."""
    named = (step.run and step.run[0], step.wait and step.wait.file, step.partition and step.partition.files)
    return (path for path in named if path)
