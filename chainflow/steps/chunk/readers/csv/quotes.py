"""Tell a quoted value with line breaks from two stray quotes with whole rows between them."""

import re
from collections.abc import Sequence

from chainflow.protocols.errors import StepFailed

QUOTE_ADVICE = "If quotes are plain text in this file, set quote: none under 'read'."
_DIGIT = re.compile(r"\d")
_LINE_BREAK = re.compile(r"[\r\n]")


def looks_like_rows(lines: Sequence[str], cells: Sequence[str], delimiter: str, width: int) -> bool:
    """Tell whether the lines that quotes have joined into one record, with these cells, could each be a row."""
    first_end, last_end = (line[len(line.rstrip("\r\n")) :] for line in (lines[0], lines[-1]))
    if last_end and first_end != last_end:  # A spreadsheet ends rows with CRLF, and lines in a cell with LF.
        return False
    first, *others = (line.rstrip("\r\n").split(delimiter) for line in lines if line.strip())
    rows = [row for row in others if len(row) == width]
    if len(first) < width or not rows or len(rows) * 2 < len(others):
        return False
    if len(cells) != width:
        return True
    if _has_other_quoted_value(lines, cells) or _reads_like_prose(lines, cells, delimiter):
        return False
    # Rows would have numbers in the columns where the record has them. Lines of prose would not.
    joined = [index for index, cell in enumerate(cells) if _LINE_BREAK.search(cell)]
    numeric = [index for index, cell in enumerate(cells) if index not in joined and _DIGIT.search(cell)]
    swallowed = [first[index] for index in numeric if index > joined[0]] + [
        row[index] for row in rows for index in numeric if row is not others[-1] or index < joined[-1]
    ]
    has_digits = [bool(_DIGIT.search(value)) for value in swallowed if value.strip()]
    return sum(has_digits) * 2 >= len(has_digits)


def _has_other_quoted_value(lines: Sequence[str], cells: Sequence[str]) -> bool:
    """Tell whether the first or last line has another quoted value, which a feed without quoting would not."""
    ends = lines[0] + lines[-1]
    return any(f'"{cell}"' in ends for cell in set(cells) if cell and not _LINE_BREAK.search(cell))


def _reads_like_prose(lines: Sequence[str], cells: Sequence[str], delimiter: str) -> bool:
    """Tell whether a space follows each delimiter within values, as in `Ulm, DE`, and none between them."""
    within = sum(cell.count(delimiter) for cell in cells)
    spaced = sum(cell.count(f"{delimiter} ") for cell in cells)
    return 0 < within == spaced == sum(line.count(f"{delimiter} ") for line in lines)


def ambiguous_quotes_error(file: str, first_line: int, last_line: int) -> StepFailed:
    return StepFailed(
        f"{file}:{first_line}: a quote opens here and closes on line {last_line}, but each of those lines could be a"
        " row of its own. Under 'read', set quote: none if quotes are plain text in this file, or quote: '\"' if"
        " they enclose values."
    )
