"""Check that SQL which binds :low and :high puts each row in exactly one part."""

import re
from collections.abc import Collection

from chainflow.definitions.sql import parser
from chainflow.protocols.errors import TextError

_ENDS = ("low", "high")
_RIGHT = "Write (:low IS NULL OR c >= :low) AND (:high IS NULL OR c < :high)."
_WRAPPED = r"\s*(?:(?:coalesce|ifnull|nvl|cast)\s*\(\s*)*"
_BETWEEN_LOW_AND = r"\bbetween\b[^:;]*:low\b[^:;]*?\band"
_IS_COMPARED = r"(?:(?<!=)[<>]=?|\bbetween|{between}){wrapped}:{end}\b|:{end}\s*[<>]"
_ALLOWS_FOR_NULL = r":{end}(?:::\w+|\s+as\s+\w+\))?\s+is\s|(?:coalesce|ifnull|nvl)\s*\({wrapped}:{end}\b"
_WRONG_SIDE = {
    "low": (r"(?<![<=])>{wrapped}:low\b|:low\s*<(?![=>])", "is in its range, so > would lose the rows at it"),
    "high": (
        r"(?:<=|{between}){wrapped}:high\b|:high\s*>=",
        "is where the next range begins, so the rows at it would be in two parts",
    ),
}


def range_mistakes(script: str, params: Collection[str]) -> list[TextError]:
    """Return what is wrong with the comparisons to :low and :high. A procedure that gets them is trusted."""

    def finds(pattern: str, end: str) -> bool:
        filled = pattern.format(end=end, wrapped=_WRAPPED, between=_BETWEEN_LOW_AND)
        return bool(re.search(filled, script, re.IGNORECASE))

    used = {
        name: offset for name, offset in parser.placeholders(script) if name in _ENDS and name not in params
    }
    for end, offset in used.items():
        pattern, consequence = _WRONG_SIDE[end]
        if not finds(_IS_COMPARED, end):
            continue
        if not finds(_ALLOWS_FOR_NULL, end):
            fault = "is NULL in the outermost range, which would lose its rows"
        elif finds(pattern, end):
            fault = consequence
        elif len(used) < len(_ENDS):
            fault = "is only one end of the range, so the parts would overlap"
        else:
            continue
        return [TextError(f":{end} {fault}. {_RIGHT}", offset, len(end) + 1)]
    return []
