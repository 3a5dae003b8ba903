"""Check and render Jinja2 templates, in a sandbox, with undefined names as errors and filters for business dates."""

import calendar
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from functools import cache, lru_cache
from numbers import Number
from typing import TYPE_CHECKING, Any, TypeVar

from chainflow.protocols.errors import BadInput, TextError, suggest
from chainflow.protocols.formats import read_date, read_datetime

if TYPE_CHECKING:
    from jinja2 import Environment, Template

_Day = TypeVar("_Day", bound=date)
_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_OPENING = re.compile(r"\{[{%]")
_NAME = re.compile(r"(?<![\w.])\w+")
_DATE_FILTER = re.compile(
    r"(add_days|add_months)\(\s*([+-]?\d{1,5})\s*\)|(month_start|month_end|previous_workday)"
)
# Outside a tag, these could be taken for part of a template or of a reference to a secret, or be normalised.
_NOT_PLAIN = re.compile(r"[{}$\r]|^%")
_MAX_REPEATS = 10_000
_MAX_WORKDAYS = 10_000
_LONGEST_BREAK = 366
# A calendar with more days in a year than this lists the working days, and any other the holidays.
_MOST_HOLIDAYS = 150
# For each key, the ordinals of a calendar's days in a year. A key stands for a content, so no entry ever changes.
_CALENDARS: dict[str, Callable[[int], Collection[int]]] = {}


class RenderError(BadInput):
    """A valid template failed on the values that it was given."""


class TextErrors(TextError):
    """One text has several mistakes. The message is that of the first."""

    def __init__(self, errors: Sequence[TextError]) -> None:
        super().__init__(str(errors[0]), errors[0].offset, errors[0].width)
        self.errors = errors


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


@lru_cache(maxsize=4096)  # Many chains share a template, and parsing it is a third of reading a small one.
def names_used(text: str) -> frozenset[str]:
    """Return the variables that a template reads. Raises TextError if it cannot be compiled."""
    if not is_template(text):
        return frozenset()
    from jinja2 import TemplateSyntaxError, meta, nodes

    try:
        tree = _environment().parse(text)
        # Jinja itself lets an unknown filter pass inside a condition, until the day that it is reached.
        filters = [node.name for node in tree.find_all(nodes.Filter)]
        if not (unknown := [name for name in filters if name not in _environment().filters]):
            return frozenset(meta.find_undeclared_variables(tree))
    except RecursionError:
        raise TextError("this template nests too deeply. Simplify it.") from None
    except ValueError:
        raise TextError("this template has a number that is too long. Shorten it.") from None
    except TemplateSyntaxError as error:
        reason = str(error.message).rstrip(".")
        line_start = sum(len(line) + 1 for line in text.split("\n")[: error.lineno - 1])
        opening = _OPENING.search(text, line_start) or _OPENING.search(text)
        raise TextError(
            f"this template cannot be read: {reason}. For literal braces, write {{{{ '{{{{' }}}}.",
            opening.start() if opening else 0,
            2,
        ) from None
    raise _unknown_name_errors(text, unknown, "there is no filter", _environment().filters, "filters")


def check(text: str, known: Collection[str]) -> None:
    """Raise TextError unless the template compiles and reads only `known` names."""
    if unknown := names_used(text).difference(known):
        raise _unknown_name_errors(text, unknown, "a template here cannot see", known, "names it can see")


def _unknown_name_errors(
    text: str, names: Collection[str], prefix: str, known: Collection[str], plural: str
) -> TextErrors:
    places = dict.fromkeys(names, 0)
    for tag in reversed(list(_TAG.finditer(text))):
        for word in reversed(list(_NAME.finditer(text, *tag.span()))):
            if word[0] in places:
                places[word[0]] = word.start()
    return TextErrors(
        [
            TextError(f"{prefix} '{name}'. {suggest(name, known, plural)}", places[name], len(name))
            for name in sorted(places, key=lambda name: (places[name], name))
        ]
    )


def render(text: str, values: Mapping[str, object]) -> str:
    if not is_template(text):
        return text
    try:
        return _compiled(text).render(values)
    except Exception as error:  # An expression can raise anything.
        raise RenderError(f"cannot render {text!r}: {error}") from None


def evaluate(text: str, values: Mapping[str, object]) -> Any:
    """Render a template. One that is a single `{{ ... }}` gives that value with its type, and not its text."""
    if (expression := sole_expression(text)) is None:
        return render(text, values)
    try:
        return _plain(_compiled_expression(expression)(values))
    except Exception as error:  # An expression can raise anything.
        raise RenderError(f"cannot render {text!r}: {error}") from None


@lru_cache(maxsize=4096)
def sole_expression(text: str) -> str | None:
    """Return what stands between the braces, if a valid template is one `{{ ... }}` and nothing else."""
    if not text.startswith("{{"):
        return None
    tokens = list(_environment().lex(text.rstrip("\n")))
    ends = [index for index, token in enumerate(tokens) if token[1] == "variable_end"]
    return "".join(token[2] for token in tokens[1:-1]) if ends == [len(tokens) - 1] else None


def _plain(value: object) -> Any:
    """Copy a value into types that another process can be given. Iterating over what is undefined raises."""
    if isinstance(value, str):
        return str(value)
    if value is None or isinstance(value, Number | date | time | timedelta):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Iterable):
        return [_plain(each) for each in value]
    raise TypeError("it gives no text, number, date, list or mapping")


def with_constants(text: str, name: str, look_up: Callable[[str | None], str | Mapping[str, str]]) -> str:
    """Return a template that renders alike without the mapping `name`. A tag that is only an entry becomes text.

    `look_up` gives the entry with a key or, for None, the whole mapping.
    """
    # Each token has its kind, its text and the space before it.
    tokens, space = [], ""
    for _, kind, value in _environment().lex(text):
        if kind != "whitespace":
            tokens.append((kind, value, space))
        space = value if kind == "whitespace" else ""
    pieces, index = [], 0
    while index < len(tokens):
        kind, value, space = tokens[index]
        before, after = tokens[index - 1], [token[1] for token in tokens[index + 1 : index + 4]]
        index += 1
        if (kind, value) != ("name", name) or before[1] in (".", "|") or after[0] == "=":
            pieces.append(space + value)
            continue
        key = after[1] if after[0] == "." and after[2] != "(" else None
        found = look_up(key)
        index += 2 if key else 0
        is_whole_tag = before[0] == "variable_begin" and tokens[index][0] == "variable_end"
        if isinstance(found, str) and is_whole_tag and not _NOT_PLAIN.search(found):
            pieces[-1] = found
            index += 1
        else:
            pieces.append(f"{space}{_literal(found)}")
    return "".join(pieces)


def with_calendars(text: str, key_for: Callable[[str], str]) -> str:
    """Return the template with a key in the place of each calendar that `add_workdays` names. Raises TextError."""
    tokens = [[kind, value] for _, kind, value in _environment().lex(text)]
    solid = [token for token in tokens if token[0] != "whitespace"]
    for index, token in enumerate(solid):
        if token == ["name", "add_workdays"] and (argument := _calendar_argument(solid[index + 1 :])):
            kind, value = argument[0]
            if len(argument) > 1 or kind not in ("string", "name"):
                message = (
                    "add_workdays takes a calendar's name in quotes, or a var: add_workdays(-1, 'holidays')."
                )
                raise TextError(message, text.find("add_workdays"), len("add_workdays"))
            argument[0][1] = _literal(key_for(value if kind == "name" else render(f"{{{{ {value} }}}}", {})))
    return "".join(value for _, value in tokens)


def _calendar_argument(tokens: list[list[str]]) -> list[list[str]]:
    """Return the tokens of the calendar, given those that follow the filter's name."""
    arguments: list[list[list[str]]] = [[]]
    depth = 0
    for token in tokens if tokens[0] == ["operator", "("] else ():
        operator = token[1] if token[0] == "operator" else None
        depth += (operator in ("(", "[", "{")) - (operator in (")", "]", "}"))
        if not depth:
            break
        if depth == 1 and operator == ",":
            arguments.append([])
        elif token is not tokens[0]:
            arguments[-1].append(token)
    named = {each[0][1]: each[2:] for each in arguments if each[1:2] == [["operator", "="]]}
    return named.get("calendar", []) if named else [*arguments, []][1]


def register_calendar(key: str, days_of: Callable[[int], Collection[int]]) -> None:
    _CALENDARS[key] = days_of


def _literal(value: str | Mapping[str, str]) -> str:
    if not isinstance(value, str):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(each)}" for key, each in value.items()) + "}"
    return (
        "'" + re.sub(r"""[\\'"{}$%\x00-\x1f\x85\u2028\u2029]""", lambda c: f"\\u{ord(c[0]):04x}", value) + "'"
    )


def split_arguments(command: str) -> list[str]:
    """Split as a shell would, but keep each `{{ ... }}` whole, so that a value stays one argument."""
    if re.fullmatch(r"[\w ./=:-]*", command):
        return command.split()  # Ten times as quick.
    tags = iter(_TAG.findall(command))
    try:
        words = shlex.split(_TAG.sub("\0", command))
    except ValueError as error:
        raise TextError(f"cannot split this command into arguments: {str(error).lower()}.") from None
    return [re.sub("\0", lambda _: next(tags, ""), word) for word in words]


def without_tags(text: str) -> str:
    """Return the text with each tag masked by as many underscores."""
    return _TAG.sub(lambda tag: "_" * len(tag[0]), text)


def add_days(day: _Day, days: int) -> _Day:
    return day + timedelta(days=days)


def add_months(day: _Day, months: int) -> _Day:
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return day.replace(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


def month_start(day: _Day) -> _Day:
    return day.replace(day=1)


def month_end(day: _Day) -> _Day:
    return day.replace(day=calendar.monthrange(day.year, day.month)[1])


def previous_workday(day: _Day) -> _Day:
    return add_workdays(day, -1)


def add_workdays(day: _Day, n: int, calendar: str | None = None) -> _Day:
    """Go so many working days on or back. With no calendar, those are Monday to Friday."""
    if not isinstance(n, int) or abs(n) > _MAX_WORKDAYS:
        raise ValueError(f"add_workdays takes a whole number of up to {_MAX_WORKDAYS:,} days, but got {n!r}")
    if calendar is not None and calendar not in _CALENDARS:
        raise ValueError(f"the calendar '{calendar}' cannot be used in this template")
    days_of, direction = _CALENDARS.get(calendar or "", lambda _: ()), 1 if n > 0 else -1
    lists_workdays = any(len(days_of(day.year + offset)) > _MOST_HOLIDAYS for offset in (0, -1, 1))

    def is_workday(day: date) -> bool:
        is_listed = day.toordinal() in days_of(day.year)
        return is_listed if lists_workdays else day.isoweekday() <= 5 and not is_listed

    for _ in range(abs(n)):
        following = (add_days(day, direction * days) for days in range(1, _LONGEST_BREAK))
        if (found := next(filter(is_workday, following), None)) is None:
            raise ValueError(f"the calendar has no working day within a year of {day}")
        day = found
    return day


_DATE_FILTERS: dict[str, Callable[..., date]] = {
    each.__name__: each
    for each in (add_days, add_months, add_workdays, month_start, month_end, previous_workday)
}


@lru_cache(maxsize=1024)
def date_function(text: str, subject: str) -> Callable[[date], date] | None:
    """Return a template as a function, if it only passes `subject` through date filters. That is far quicker."""
    if not (tag := re.fullmatch(r"\{\{([^{}]*)\}\}", text.strip())):
        return None
    first, *rest = (part.strip() for part in tag[1].split("|"))
    calls = list(filter(None, map(_DATE_FILTER.fullmatch, rest)))
    if first != subject or len(calls) < len(rest):
        return None
    filters = [(_DATE_FILTERS[call[1] or call[3]], [int(call[2])] if call[2] else []) for call in calls]

    def apply(day: date) -> date:
        for function, arguments in filters:
            day = function(day, *arguments)
        return day

    return apply


def _accepting_text(function: Callable[..., date]) -> Callable[..., date]:
    """Let a date filter take text too, since a date in a step's output is JSON text."""

    def on_a_date(day: Any, *arguments: Any, **named: Any) -> date:
        if not isinstance(day, date):
            text = str(day)
            day = read_datetime(text) if ":" in text else read_date(text)
        return function(day, *arguments, **named)

    return on_a_date


@lru_cache(maxsize=4096)
def _compiled(text: str) -> "Template":
    return _environment().from_string(text)


@lru_cache(maxsize=4096)
def _compiled_expression(expression: str) -> Callable[[Mapping[str, object]], Any]:
    return _environment().compile_expression(expression, undefined_to_none=False)


@cache
def _environment() -> "Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class BoundedEnvironment(ImmutableSandboxedEnvironment):
        # Templates are rendered in the process that drives every run, which `9 ** 9 ** 9` would hang.
        intercepted_binops = frozenset({"*", "**"})

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            # A power is measured by its bits, so that one power cannot feed the next.
            base_bits = left.bit_length() if isinstance(left, int) else 1
            repeats = [base_bits * right] if operator == "**" else [left, right]
            grows = operator == "**" or not all(isinstance(side, int | float | timedelta) for side in repeats)
            if grows and any(isinstance(side, int) and abs(side) > _MAX_REPEATS for side in repeats):
                raise OverflowError(f"the result of '{operator}' would be too large")
            return super().call_binop(context, operator, left, right)

        def getattr(self, obj: Any, attribute: str) -> Any:
            # `steps.load.output.items` means the output called `items`, not the method of a dict.
            if isinstance(obj, Mapping) and attribute in obj:
                return obj[attribute]
            if isinstance(obj, Mapping) and not hasattr(obj, attribute):
                return self.undefined(
                    f"there is no '{attribute}'. {suggest(attribute, map(str, obj), 'names here')}"
                )
            return super().getattr(obj, attribute)

    # No comments: `{#` is common in commands, as in `${#list}`.
    environment = BoundedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True, comment_start_string="\0"
    )
    environment.filters |= {name: _accepting_text(function) for name, function in _DATE_FILTERS.items()}
    return environment
