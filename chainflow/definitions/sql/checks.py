"""Check the SQL in a chain's definition."""

import re
from collections.abc import Collection

from pydantic import ValidationInfo

from chainflow import templates
from chainflow.definitions.model import KnownNames
from chainflow.definitions.sql import parser
from chainflow.protocols.errors import TextError, suggest

_OPENS_A_QUERY = frozenset({"SELECT", "WITH", "VALUES", "TABLE", "SHOW", "("})


def check_placeholders(script: str, info: ValidationInfo, built_in: Collection[str] = ("planned",)) -> None:
    """Refuse SQL that has a template, or that binds a name which is neither a parameter nor built in."""
    params = KnownNames.of(info).params
    if tag := re.search(r"\{\{\s*([^\W\d]\w*)\s*\}\}", script):
        message = f"SQL is never rendered; parameters are bound. Write :{tag[1]}, without quotes."
        raise TextError(message, tag.start(), len(tag[0]))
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
