"""Write values as PL/SQL expressions that give exactly those values, whatever SQL*Plus makes of lines."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

# SQL*Plus refuses a line of over 2,499 bytes.
_STRETCH = re.compile(r"(?P<control>[\x00-\x1f\x7f])|[^\x00-\x1f\x7f]{1,400}")
_INDENT = " " * 6


def literal(text: str, indent: str = "") -> str:
    """Quote a text. No string spans a line, so SQL*Plus can take no line of it for a `/` or a command."""
    lines, line = [], []
    for found in _STRETCH.finditer(text):
        line.append(f"CHR({ord(found[0])})" if found["control"] else "'" + found[0].replace("'", "''") + "'")
        if found[0] == "\n" or sum(map(len, line)) > 100:
            lines.append(" || ".join(line))
            line = []
    return f" ||\n{indent}".join(filter(None, [*lines, " || ".join(line)])) or "''"


class Code(str):
    """Text that is written to the script without quoting."""


def plsql(value: object) -> str:
    match value:
        case Code():
            return value
        case str():
            return literal(value, _INDENT)
        case bool():
            return str(value).upper()
        case int():
            return str(value)
        case timedelta(days=days, seconds=seconds):
            return f"INTERVAL '{days} {seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}' DAY(4) TO SECOND"
        case datetime(tzinfo=ZoneInfo(key=zone)):
            moment = literal(f"{value.replace(tzinfo=None).isoformat(' ', 'seconds')} {zone}")
            return f"TO_TIMESTAMP_TZ({moment}, 'YYYY-MM-DD HH24:MI:SS TZR')"
    raise TypeError(f"PL/SQL has no literal for {value!r}")
