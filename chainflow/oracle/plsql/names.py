"""Parse and quote Oracle's identifiers."""

import re
from typing import NamedTuple

from chainflow.oracle.plsql.source import SourceSpan, Text, Unknown

_PART = re.compile(r'"([^"]*)"|([^\s".][^".]*)')
_ITEM = re.compile(r'(?=\S)(?:"[^"]*"?|[^,"])+')
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_$#]*")
# SQL's reserved words, and the words of rules.
_WORDS = """
    ACCESS ADD ALL ALTER AND ANY AS ASC AUDIT BETWEEN BY CHAR CHECK CLUSTER COLUMN COMMENT COMPRESS CONNECT
    CREATE CURRENT DATE DECIMAL DEFAULT DELETE DESC DISTINCT DROP ELSE EXCLUSIVE EXISTS FILE FLOAT FOR FROM GRANT
    GROUP HAVING IDENTIFIED IMMEDIATE IN INCREMENT INDEX INITIAL INSERT INTEGER INTERSECT INTO IS LEVEL LIKE LOCK
    LONG MAXEXTENTS MINUS MLSLABEL MODE MODIFY NOAUDIT NOCOMPRESS NOT NOWAIT NULL NUMBER OF OFFLINE ON ONLINE
    OPTION OR ORDER PCTFREE PRIOR PUBLIC RAW RENAME RESOURCE REVOKE ROW ROWID ROWNUM ROWS SELECT SESSION SET SHARE
    SIZE SMALLINT START SUCCESSFUL SYNONYM SYSDATE TABLE THEN TO TRIGGER UID UNION UNIQUE UPDATE USER VALIDATE
    VALUES VARCHAR VARCHAR2 VIEW WHENEVER WHERE WITH
    AFTER COMPLETED END ERROR_CODE FAILED FALSE OTHERWISE STOP STOPPED SUCCEEDED TRUE
"""
_RESERVED = frozenset(_WORDS.split())


class OracleName(NamedTuple):
    """The name of an object. `written` has no schema and no quotes, and `key` is folded as Oracle folds it."""

    written: str
    key: str
    span: SourceSpan
    schema: str | None = None
    unknown: Unknown | None = None
    # The whole name as the script has it.
    qualified: str = ""

    @property
    def spelled(self) -> str:
        """Return the name as a rule must spell it."""
        is_plain = identifier(self.written) == self.written and self.key == self.written.upper()
        return self.written if is_plain else f'"{self.key}"'


def read_name(text: Text) -> OracleName:
    """Parse a name that may have a schema. An unknown schema does not make the name after it unknown."""
    if text.unknown:
        last = max(index for index, piece in enumerate(text.pieces) if piece.unknown)
        rest = Text(text.pieces[last + 1 :])
        if "." not in rest.value:
            return OracleName(text.value, text.value.upper(), text.span, unknown=text.unknown)
        return read_name(Text.at(rest.value.partition(".")[2], text.span))._replace(schema=None)
    parts = [(found[1] or "", found[2] or "") for found in _PART.finditer(text.value)] or [("", "")]
    keys = [quoted or plain.strip().upper() for quoted, plain in parts]
    written, schema = parts[-1][0] or parts[-1][1].strip(), keys[-2] if keys[1:] else None
    return OracleName(written, keys[-1], text.span, schema, qualified=text.value.strip())


def read_names(text: Text) -> list[OracleName]:
    """Parse a comma-separated list of names."""
    if text.unknown:
        return [read_name(text)]
    items = (Text.at(m[0], text.span_of(m.start(), len(m[0]))) for m in _ITEM.finditer(text.value))
    return list(map(read_name, items))


def identifier(name: str) -> str:
    """Return the name, in double quotes if Oracle needs them."""
    return name if _PLAIN.fullmatch(name) and name.upper() not in _RESERVED else f'"{name}"'
