"""Keep passwords out of the files that an import writes."""

import re
from collections.abc import Iterable, Sequence

MASK = "PASSWORD_REMOVED"

_WORD = r"(?:password|passwort|passwd|pwd|(?<![a-z])pass|secret|token|api_?key)"
_VALUE = r"""(?P<secret>'(?:[^'\n]|'')*+'|"[^"\n]*+"|[^\s'",;)&]++)"""
_LOGIN = r"""['"\\]{0,3}[\w$#]{1,128}/(?P<secret>"[^"\n]*+"|[^\s'"@;/]++)(?!/)"""
_CLIENTS = (
    r"\b(?:sqlplus|sql|sqlcl|sqlldr|expdp|impdp|exp|imp|rman|dgmgrl|conn|connect|target|catalog|userid)"
)
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"""(?<![\w/.$#-])[\w$#]{1,128}/(?P<secret>"[^"\n]*+"|[^\s'"/]{1,128})@[\w/(]""",
        rf"{_CLIENTS}(?:\.exe)?(?:\s++-\w++){{0,9}}[\s=]++{_LOGIN}",
        r"://[^\s:/@]{0,128}:(?P<secret>[^\s/]{1,128})@",
        rf"\bIDENTIFIED\s++BY\s++(?:VALUES\s++)?{_VALUE}",
        rf"{_WORD}(?:\s++(?:CONSTANT\s++)?N?(?:VAR)?CHAR2?\s*+\([\w ]*+\))?\s*+(?:=>|:=)\s*+(?=')" + _VALUE,
        rf"""{_WORD}["']?(?:=(?!>)|:(?!=)|\s=\s(?='))\s*+(?![:(]|\$\(){_VALUE}""",
        rf"(?<![\w-])--?{_WORD}\s++(?!-){_VALUE}",
        rf"\b(?:sshpass|mysql|mysqldump|sqlcmd)\b[^\n]{{0,200}}?\s-p\s?{_VALUE}",
        r"""\s(?:-u|--user)\s++['"]?[^\s:]{1,128}:(?P<secret>[^\s'"]++)""",
        r"\b(?:Bearer|Authorization: Basic)\s++(?P<secret>[\w.=+/-]{8,})",
    )
]
_SECRET_NAME = re.compile(rf"(?:{_WORD}|(?<![a-z])pw)(?![a-z])", re.IGNORECASE)
_VARIABLE = re.compile(r'"?\$(?:\{\w+\}|[A-Z_][A-Z0-9_]*|[1-9])"?')
# A white space that no argument holds.
_BETWEEN_ARGUMENTS = "\x1f"
_SHORTEST_KNOWN = 3


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def masked(text: str, known: Iterable[str] = ()) -> str:
    """Replace all that looks like a password, and the `known` ones that the script gives elsewhere."""
    for password in sorted(known, key=len, reverse=True):
        if len(password) >= _SHORTEST_KNOWN:
            text = re.sub(rf"(?<![^\W_]){re.escape(password)}(?![^\W_])", MASK, text)
    for pattern in _PATTERNS:
        text = pattern.sub(_mask, text)
    return text


def masked_arguments(arguments: Sequence[str], known: Iterable[str] = ()) -> list[str]:
    """Mask a command's arguments together, since one argument can show that the next is a password."""
    joined = _BETWEEN_ARGUMENTS.join(argument.replace(_BETWEEN_ARGUMENTS, " ") for argument in arguments)
    return masked(joined, known).split(_BETWEEN_ARGUMENTS)


def _mask(found: re.Match[str]) -> str:
    (start, end), whole = found.span("secret"), found.string
    if _VARIABLE.fullmatch(found["secret"]):
        return found[0]
    quote = whole[start] if whole[start] in "'\"" else ""
    return f"{whole[found.start() : start]}{quote}{MASK}{quote}{whole[end : found.end()]}"
