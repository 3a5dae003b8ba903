"""Read and write the numbers of fixed-width records, with their leading zeros, signs and implied points."""

import re
from decimal import Decimal

from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.options import FixedField

# A mainframe stores the sign in the last digit, which then reads as one of these, from 0 to 9.
_POSITIVE, _NEGATIVE = "{ABCDEFGHI", "}JKLMNOPQR"
_WRITTEN_POINT = re.compile(r"[.,]?\d[\d.,]*", re.ASCII)


def read_number(text: str, field: FixedField) -> Decimal | int | str | None:
    """Return the value of a trimmed cell. Without `decimals` it stays text, with the file's own decimal mark."""
    if not text:
        return None
    sign, digits = _split_sign(text, field)
    if field.decimals is None and _WRITTEN_POINT.fullmatch(digits):
        return sign + digits
    if field.decimals is not None and digits.isascii() and digits.isdigit():
        number = Decimal(f"{sign if digits.strip('0') else ''}{digits}E-{field.decimals}")
        return number if field.decimals else int(number)
    advice = ""
    if _WRITTEN_POINT.fullmatch(digits):
        advice = " If the file has its own decimal marks, remove 'decimals'."
    elif field.sign != "overpunch" and digits[:-1].isdigit() and digits[-1] in _POSITIVE + _NEGATIVE:
        advice = " If the last character holds the sign, set sign: overpunch."
    raise BadItem(f"{field}: '{text}' is not a number of digits and a sign.{advice}")


def spell_out(text: str, field: FixedField, mark: str) -> str:
    """Return a cell as people write numbers. One that is no number gets its point too, so that it is mended rightly."""
    sign, digits = _split_sign(text, field)
    if not (digits and field.decimals) or "." in digits or "," in digits:
        return sign + digits
    digits = digits.lstrip("0").rjust(field.decimals + 1, "0")
    return f"{sign}{digits[: -field.decimals]}{mark}{digits[-field.decimals :]}"


def write_number(number: Decimal, field: FixedField) -> str:
    """Return the number with leading zeros up to the field's width. It may be wider, but is never rounded."""
    digits = f"{number.copy_abs():f}"
    if field.decimals is not None:
        whole, _, fraction = digits.partition(".")
        if len(fraction := fraction.rstrip("0")) > field.decimals:
            raise BadItem(
                f"{field}: {number:f} would be rounded to {field.decimals} decimal places."
                " Round it in the query or in 'process'."
            )
        digits = (whole + fraction.ljust(field.decimals, "0")).lstrip("0") or "0"
    if field.sign == "overpunch":
        return (
            digits[:-1].rjust(field.width - 1, "0")
            + (_NEGATIVE if number < 0 else _POSITIVE)[int(digits[-1])]
        )
    sign = "-" if number < 0 else "+" if field.sign else ""
    digits = digits.rjust(field.width - len(sign), "0")
    return digits + sign if field.sign == "trailing" else sign + digits


def _split_sign(text: str, field: FixedField) -> tuple[str, str]:
    """Return a minus or nothing, and the rest of the text."""
    if field.sign == "overpunch" and text and text[-1] in _POSITIVE + _NEGATIVE:
        sign, letters = ("-", _NEGATIVE) if text[-1] in _NEGATIVE else ("", _POSITIVE)
        return sign, text[:-1] + str(letters.index(text[-1]))
    if text.startswith(("-", "+")):
        return text[0].strip("+"), text[1:].lstrip()
    if text.endswith(("-", "+")):
        return text[-1].strip("+"), text[:-1].rstrip()
    return "", text
