"""Turn the parser's exception into a message: what came, what was expected and what to type instead."""

import difflib
import re
from collections.abc import Callable

from lark import UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from chainflow.protocols.errors import TextError
from chainflow.rules.parsing.splitter import masked_text

# Terminals of the grammar in a reader's words, in the order in which they are offered.
_TERMINAL_WORDS = {
    "NAME": ["a step's name"],
    "PATTERN": ["a step's name or a pattern"],
    "STATE": ["SUCCEEDED", "FAILED", "STOPPED", "COMPLETED"],
    "_ERROR_CODE": ["ERROR_CODE"],
    "_EXIT_STATUS": ["EXIT_STATUS"],
    "TRUE": ["TRUE"],
    "BIND": ["a value such as 5, 'text', :parameter or :step.state"],
    "SUBQUERY": ["a subquery in parentheses"],
    "FIELD": ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"],
    "_FROM": ["FROM"],
    "_AND": ["AND"],
    "_OR": ["OR"],
    "ARROW": ["'->'"],
    "_START": ["START"],
    "_STOP": ["STOP"],
    "END": ["END"],
    "_AFTER": ["AFTER"],
    "COMPARISON": ["a comparison such as '='"],
    "_IN": ["IN"],
    "_BETWEEN": ["BETWEEN"],
    "_LIKE": ["LIKE"],
    "_IS": ["IS"],
    "NULL": ["NULL"],
    "INTEGER": ["a whole number"],
    "TEXT": ["text in single quotes"],
    "DELAY": ["a delay as hh:mm:ss"],
    "COMMA": ["','"],
    "LPAR": ["'('"],
    "RPAR": ["')'"],
    "DOT": ["'.ERROR_CODE'"],
    "$END": ["the end of the rule"],
}
_NAME = r'\w[\w$#-]*+|"[^"\n]++"'
_NAMES = re.compile(rf"(?:{_NAME})(?:\s*+,\s*+(?:{_NAME}))*+")
_WORD = re.compile(r"""\w+|'[^'\n]*'|"[^"\n]*"|[-=<>!&|]+|\S""")


def describe_syntax_error(error: UnexpectedInput, text: str, is_step: Callable[[str], object]) -> TextError:
    assert isinstance(error, UnexpectedToken | UnexpectedCharacters)
    accepted = error.interactive_parser.accepts()  # type: ignore[no-untyped-call]
    if "BIND" in accepted:
        # Of the many ways to begin a value, the likely ones are enough.
        accepted = accepted & {"NAME", "TRUE", "LPAR"} if "NAME" in accepted else {"BIND"}
    expected = [
        words for terminal, choices in _TERMINAL_WORDS.items() if terminal in accepted for words in choices
    ]
    choices = " or ".join(filter(None, [", ".join(expected[:-1]), expected[-1]]))
    at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    found = None if at_end else _WORD.search(text, error.pos_in_stream or 0)
    if found is None:
        return TextError(f"the rule ends here, but {choices} must follow.", len(text))
    advice = _missing_start(text[found.start() :], expected, is_step) or _advice(
        found[0], text[: found.start()], expected
    )
    return TextError(
        f"expected {choices}, but found '{found[0][:60]}'.{advice}", found.start(), len(found[0])
    )


def _missing_start(rest: str, expected: list[str], is_step: Callable[[str], object]) -> str:
    """Return advice for an action that only names steps. A name like step1 is no misspelling of STOP."""
    if "START" not in expected or not _NAMES.fullmatch(rest := rest.strip()):
        return ""
    first = re.findall(_NAME, rest)[0]
    if not is_step(first.strip('"')) and difflib.get_close_matches(rest.upper()[:60], ["END"]):
        return ""
    return f" To start a step, write 'START {' '.join(rest.split())[:200]}'."


def _advice(found: str, before: str, expected: list[str]) -> str:
    previous = before.split()[-1].upper() if before.split() else ""
    if previous.lstrip("(") == "NOT" and "SUCCEEDED" in expected and "ERROR_CODE" in expected:
        return f" Write '{found} NOT FAILED', or put the test in parentheses: 'NOT ({found} FAILED)'."
    if re.search(r"(?<![\w$-])SELECT\b", f"{masked_text(before)} {found}", re.IGNORECASE):
        return " A subquery stands in parentheses, which must be closed: (SELECT ...)."
    if found.upper() == "NULL":
        return " To test for NULL, write IS NULL or IS NOT NULL."
    if found == "{":
        return " Rules are not templates: a parameter is written :name."
    if found == "." and "SUCCEEDED" in expected:
        return f" An attribute takes a colon: ':{before.split()[-1].lstrip('(')}.state'."
    keywords = [word for word in expected if word.isupper()]
    if nearest := difflib.get_close_matches(found.upper()[:60], keywords, n=1):
        return f" Did you mean {nearest[0]}?"
    if "START" in expected and found[0].isalpha():
        return f" To start a step, write 'START {found}'."
    if "'->'" in expected and found.upper() in ("START", "STOP", "END", "AFTER", "THEN", "=>", ">"):
        return " A rule reads: condition -> action."
    return ""
