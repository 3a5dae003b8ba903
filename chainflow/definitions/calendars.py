"""Read the named calendars of a workspace, and the keys whose value is a schedule."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from chainflow.calendars.dates import DateSet, holidays_of, listed_dates
from chainflow.calendars.model import Schedule
from chainflow.calendars.schedule import CalendarDefinition, Calendars, parse_schedule, parse_unresolved
from chainflow.calendars.values import check_name
from chainflow.definitions.dates_file import read_dates
from chainflow.definitions.document import Document, Path
from chainflow.definitions.fields import AnyCase, Moment, OneOrMany
from chainflow.definitions.model import KnownNames, Mistake, Model, describe_value
from chainflow.protocols.errors import InvalidDefinition, Problem
from chainflow.protocols.formats import read_date

# Gives the text of a file of the workspace. Raises InvalidDefinition.
FileReader = Callable[[str], str]

_CALENDAR_KINDS = ("schedule", "dates", "file", "holidays")


def read_schedule(value: object, info: ValidationInfo) -> Schedule:
    """Parse a schedule, with the workspace's calendars if known. For a pinned chain see `Settings.resolved`."""
    if not isinstance(value, str):
        raise ValueError(f"this must be a cron line or a FREQ= expression, but is {describe_value(value)}.")
    calendars = (KnownNames.of(info).declared or {}).get("calendars")
    return parse_schedule(value, calendars) if isinstance(calendars, Calendars) else parse_unresolved(value)


ScheduleField = Annotated[Schedule, PlainValidator(read_schedule, json_schema_input_type=str)]


class CalendarSpec(Model):
    schedule: str | None = Field(None, description="A cron line, a FREQ= expression or a list of calendars.")
    start: Moment | None = Field(None, description="The schedule's own start. Default: that of the job.")
    dates: Annotated[tuple[str, ...], OneOrMany] | None = None
    file: str | None = Field(None, description="A text or CSV file with one date to a line.")
    holidays: str | None = Field(None, description="A country, region or exchange: DE, DE-BY, NYSE.")
    categories: Annotated[tuple[Annotated[str, AnyCase], ...], OneOrMany] = Field(
        (), description="Which of its holidays, like [public, bank]. Default: the public ones."
    )

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        kinds = [kind for kind in _CALENDAR_KINDS if kind in self.model_fields_set]
        if not kinds:
            raise Mistake(f"a calendar needs one of these keys: {', '.join(_CALENDAR_KINDS)}.")
        if kinds[1:]:
            message = (
                f"a calendar has '{kinds[0]}' or '{kinds[1]}', not both. Make two, and list them in a third."
            )
            raise Mistake(message, kinds[1])
        for key, kind in (("start", "schedule"), ("categories", "holidays")):
            if key in self.model_fields_set and kinds != [kind]:
                raise Mistake(f"'{key}' goes with '{kind}' only. Remove it.", key)
        return self


def _expand_short_form(value: Any) -> Any:
    if value is None:
        raise ValueError("this calendar has no value. Give it one, or [] for no dates.")
    return value if isinstance(value, dict) else {"dates" if isinstance(value, list) else "schedule": value}


CalendarName = Annotated[str, AfterValidator(check_name)]
CalendarField = Annotated[
    CalendarSpec, BeforeValidator(_expand_short_form, json_schema_input_type=CalendarSpec | str | list[str])
]


def read_calendars(specs: Mapping[str, CalendarSpec], document: Document, read_file: FileReader) -> Calendars:
    """Load every calendar and check the references between them. Raises InvalidDefinition."""
    problems: list[Problem] = []
    definitions: dict[str, CalendarDefinition] = {}
    first_spellings: dict[str, str] = {}
    for name, spec in specs.items():
        if (first := first_spellings.setdefault(name.casefold(), name)) != name:
            message = f"'{name}' and '{first}' are one calendar, since names ignore case. Rename one of them."
            problems.append(Problem(document.key_position(["calendars", name]), message))
        try:
            definitions[name] = CalendarDefinition(
                _read_calendar(spec, name, document, read_file), spec.start
            )
        except InvalidDefinition as error:
            problems += error.problems
            definitions[name] = CalendarDefinition(None)
    calendars = Calendars(definitions)
    for name, mistake in calendars.mistakes().items():
        position = document.value_position(
            _value_path(document, name, "schedule"), mistake.offset, mistake.width
        )
        problems.append(Problem(position, f"{mistake}{_advice(specs[name].schedule or '')}"))
    if problems:
        raise InvalidDefinition(problems)
    return calendars


def read_written_calendars(written: Mapping[str, Mapping[str, Any]]) -> Calendars:
    """Load calendars from the keys that a chain was pinned to. They name no file."""
    specs = {name: CalendarSpec.model_validate(keys) for name, keys in written.items()}
    return read_calendars(specs, Document("", "calendars"), str)


def _read_calendar(spec: CalendarSpec, name: str, document: Document, read_file: FileReader) -> str | DateSet:
    if spec.schedule is not None:
        return spec.schedule
    if spec.file is not None:
        try:
            return listed_dates(read_dates(read_file(spec.file), spec.file))
        except InvalidDefinition as error:
            # What is wrong with the file as a whole is best shown where the file is named.
            named_at = document.value_position(_value_path(document, name, "file"))
            raise InvalidDefinition(
                [each if each.position.line else Problem(named_at, each.message) for each in error.problems]
            ) from None
    if spec.holidays is not None:
        try:
            return holidays_of(spec.holidays, spec.categories)
        except ValueError as error:
            position = document.value_position(_value_path(document, name, "holidays"))
            raise InvalidDefinition([Problem(position, str(error))]) from None
    dates: list[date] = []
    problems = []
    for index, text in enumerate(spec.dates or ()):
        try:
            dates.append(read_date(text))
        except ValueError as error:
            problems.append(
                Problem(document.value_position([*_value_path(document, name, "dates"), index]), str(error))
            )
    if problems:
        raise InvalidDefinition(problems)
    return listed_dates(dates)


def _value_path(document: Document, name: str, key: str) -> Path:
    """Return the path of a calendar's value: under its key or, in the short form, right after the name."""
    path = ("calendars", name, key)
    return path if document.node(path) else path[:-1]


def _advice(schedule: str) -> str:
    if schedule.lower().endswith((".csv", ".tsv", ".txt")):
        return f" For a file of dates, write {{file: {schedule}}}."
    return " For dates, write a list like [2026-12-24, 2026-12-31]." if schedule[:4].isdigit() else ""
