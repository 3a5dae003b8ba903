"""Show, store and pass on text that is not valid Unicode.

Python keeps each byte of a file name or an argument that is not UTF-8 as a surrogate, from U+DC80 to U+DCFF, and turns
it back for the operating system. JSON can bring any other half of a surrogate pair, and NUL. Such text stays as it is
inside chainflow, and is changed only where it leaves.
"""

import codecs
import re

# The `errors` of an encoder whose output people read.
SHOW_ESCAPES = "chainflow.show_escapes"
# An entry of a PostgreSQL index holds 2,704 bytes. This leaves room for a name and some numbers beside the key.
MAX_KEY_BYTES = 2000

_BYTES = range(0xDC80, 0xDD00)
_UNFIT_FOR_THE_SYSTEM = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
_MARK = "\ufffd"
_CODE = r"\{(0000|d[89a-f][0-9a-f]{2}|fffd)\}"
_ESCAPE = re.compile(_MARK + _CODE)
# A mark is itself escaped only where it would read as an escape, so all other valid text is stored unchanged.
_TO_ESCAPE = re.compile(rf"[\ud800-\udfff]|{_MARK}(?={_CODE})")


def displayable(text: str) -> str:
    r"""Return the text for people to read: a byte that is not UTF-8 as `\xfc`, and half of a pair as `\ud83d`."""
    return text if text.isascii() else text.encode(errors=SHOW_ESCAPES).decode()


def unfit_for_the_system(text: str) -> str | None:
    """Name the first character that no file name, argument or variable can hold, if the text has one."""
    if not (found := _UNFIT_FOR_THE_SYSTEM.search(text)):
        return None
    return "a NUL character" if found[0] == "\0" else f"half of a character ({displayable(found[0])})"


def shell_word(text: str) -> str:
    """Quote a word of a command that a person may paste, so that it stands for the same bytes."""
    import shlex

    if displayable(text) == text:
        return shlex.quote(text)
    return "$'" + displayable(re.sub(r"['\\]", r"\\\g<0>", text)) + "'"


def escape(text: str, *, keep_nul: bool = False) -> str:
    """Return text that a database or a URL can hold, and from which `unescape` gets this back. It is a stored format.

    A surrogate or NUL becomes U+FFFD with its code in braces. SQLite holds NUL, and has always been given it.
    """
    if not text.isascii():
        text = _TO_ESCAPE.sub(lambda found: f"{_MARK}{{{ord(found[0]):04x}}}", text)
    return text if keep_nul else text.replace("\0", _MARK + "{0000}")


def unescape(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if _MARK in text else text


def indexable(key: str) -> str:
    """Return the key or, if an index may not hold it, its beginning with a digest of the whole."""
    if len(stored := escape(key).encode()) <= MAX_KEY_BYTES:
        return key
    import hashlib

    return f"{key[:80]}...{hashlib.sha256(stored).hexdigest()[:32]}"


def _show_escapes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    codes = map(ord, error.object[error.start : error.end])
    characters = "".join(chr(code & 0xFF if code in _BYTES else code) for code in codes)
    return characters.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(SHOW_ESCAPES, _show_escapes)


def hints_for_profile(text: str, profile: str | None) -> str:
    """Add the profile to each command that a message suggests. Without it, a run's number would mean another run."""
    if not profile:
        return text
    hint = r"(?:(?<=: )|(?<=\bor )|(?<=use )|(?<=  ))chainflow (?!init\b|[^\n]*--profile)(?=[a-z])"
    return re.sub(hint, lambda _: f"chainflow --profile {profile} ", text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
