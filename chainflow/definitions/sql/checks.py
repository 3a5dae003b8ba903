"""Check the SQL in a chain's definition."""

import re
from collections.abc import Collection

from pydantic import ValidationInfo

from chainflow import templates
from chainflow.definitions.model import KnownNames
from chainflow.definitions.sql import parser
from chainflow.definitions.sql.lexer import Dialect
from chainflow.protocols.errors import TextError, suggest

_OPENS_A_QUERY = frozenset({"SELECT", "WITH", "VALUES", "TABLE", "SHOW", "("})
# No statement that opens with one of these commits, except a CALL on some databases.
_OPENS_A_WRITER = ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "WITH", "SELECT", "CALL")


def refuse_template(script: str) -> None:
    if tag := re.search(r"\{\{\s*([^\W\d]\w*)\s*\}\}", script):
        message = f"SQL is never rendered; parameters are bound. Write :{tag[1]}, without quotes."
        raise TextError(message, tag.start(), len(tag[0]))


def check_placeholders(script: str, info: ValidationInfo, built_in: Collection[str] = ("planned",)) -> None:
    """Refuse SQL that has a template, or that binds a name which is neither a parameter nor built in."""
    params = KnownNames.of(info).params
    refuse_template(script)
    unknown = [
        TextError(
            f"there is no parameter '{name}'. {suggest(name, params, 'parameters')}", offset, len(name) + 1
        )
        for name, offset in parser.placeholders(script)
        if params is not None and name not in params and name not in built_in
    ]
    if unknown:
        raise templates.TextErrors(unknown)


def check_query(query: str, info: ValidationInfo, owner: str, example: str) -> str:
    """Refuse SQL that is not one query. `owner` says what runs it, like "a wait"."""
    check_placeholders(query, info)
    if (count := len(parser.statements(query))) > 1:
        raise ValueError(
            f"{owner} runs one query, but this is {count} statements. Move the others to a 'sql' step."
        )
    first_words = (parser.keys(query, dialect)[:1] for dialect in parser.possible_dialects(query))
    if all(_OPENS_A_QUERY.isdisjoint(words) for words in first_words):
        raise ValueError(f"{owner} runs a query, like {example}, and commits nothing. This is none.")
    return query


def check_writer(statement: str) -> str:
    """Refuse SQL that no database could run for each item within the chunk's transaction."""
    refuse_template(statement)
    mistakes = [writer_mistake(statement, dialect) for dialect in parser.possible_dialects(statement)]
    if all(mistakes):
        raise ValueError(mistakes[0])
    return statement


def writer_mistake(statement: str, dialect: Dialect) -> str | None:
    """Say why a database of this dialect cannot have the statement as a writer."""
    if (count := len(parser.statements(statement, dialect))) != 1:
        return f"a 'sql' writer runs one statement, but this is {count}. For several, give 'write' a list of writers."
    keys = parser.keys(statement, dialect) or [statement.strip()]
    # SQL Server needs no semicolon between two statements.
    ends = [key for key in keys if key in ("COMMIT", "ROLLBACK") and dialect.name == "other"]
    if keys[0] not in _OPENS_A_WRITER or ends:
        return (
            f"a 'sql' writer changes rows within the chunk's transaction, which {[*ends, *keys][0]} could end."
            " Write one like UPDATE t SET a = :a WHERE id = :id, and put other statements in a 'sql' step."
        )
    if keys[0] == "CALL" and dialect.name != "postgresql":
        return (
            "only on PostgreSQL can a 'sql' writer CALL a procedure. Elsewhere one may commit on its own, and a"
            " restart would repeat its work. Write out its statements, as a list of writers."
        )
    if not any(parser.placeholders(statement, dialect)):
        return (
            "this statement binds nothing, so it would do the same for every item. Name a column, like :id."
        )
    return None
