"""Read `chainflow.yaml`, which holds what the chains of a workspace share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from chainflow.calendars.model import Schedule
from chainflow.calendars.schedule import Calendars, parse_schedule
from chainflow.definitions.calendars import CalendarField, CalendarName, FileReader, read_calendars
from chainflow.definitions.document import Document
from chainflow.definitions.fields import SETTINGS_FILE, AnyCase, Delay, Name, Zone
from chainflow.definitions.model import KnownNames, Model, validate_document
from chainflow.definitions.steps import Program
from chainflow.protocols.errors import InvalidDefinition, Position, Problem

_NAMED_SECTIONS = ("connections", "programs", "pools", "channels", "calendars")


def _check_lease(span: timedelta) -> timedelta:
    if not timedelta(seconds=1) <= span <= timedelta(days=1):
        raise ValueError("a lease lasts from 1s to 1d. The default is 30s.")
    return span


class SettingsFile(Model):
    timezone: Zone | None = Field(None, description="The zone of jobs that name none.")
    connections: dict[Name, str] = Field({}, description="SQLAlchemy URLs. ${NAME} reads the environment.")
    channels: dict[Name, str] = Field({}, description="Apprise URLs. ${NAME} reads the environment.")
    programs: dict[Name, Program] = {}
    pools: dict[Name, Annotated[int, Field(ge=1)]] = Field(
        {}, description="How many attempts each holds at once."
    )
    calendars: dict[CalendarName, CalendarField] = {}
    executor: Annotated[Literal["local", "celery"], AnyCase] = Field(
        "local", description="Where steps run: beside whatever drives the run, or on workers."
    )
    broker: str | None = Field(None, description="The workers' Redis URL. ${NAME} reads the environment.")
    lease: Annotated[Delay, AfterValidator(_check_lease)] = Field(
        default_factory=lambda: timedelta(seconds=30),
        description="How long a silent scheduler or worker keeps its work. The default is 30s.",
    )


@dataclass(frozen=True)
class Settings:
    """These are a workspace's validated settings, with its calendars loaded."""

    spec: SettingsFile = field(default_factory=SettingsFile)
    document: Document = field(default_factory=lambda: Document("", SETTINGS_FILE))
    calendars: Calendars = field(default_factory=Calendars)
    readable: bool = True

    @property
    def declared(self) -> Mapping[str, Collection[str]] | None:
        return {**_declared(self.document.data), "calendars": self.calendars} if self.readable else None

    def resolved(self, schedule: Schedule) -> Schedule:
        """Return a pinned chain's schedule with today's calendars. Raises TextError if one of them is gone."""
        return parse_schedule(schedule.text, self.calendars)


def _no_files(name: str) -> str:
    raise InvalidDefinition([Problem(Position(name), "there is no workspace to find this file in.")])


def read_settings(text: str, file: str = SETTINGS_FILE, read_file: FileReader = _no_files) -> Settings:
    document = Document(text, file)
    spec, problems = validate_document(SettingsFile, document, KnownNames(declared=_declared(document.data)))
    if spec is None or document.problems:
        raise InvalidDefinition(list(dict.fromkeys(document.problems + problems)))
    return Settings(spec, document, read_calendars(spec.calendars, document, read_file))


def section(data: Any, key: str) -> dict[str, Any]:
    """Return a section of a file that has not been validated, or an empty one if it has the wrong shape."""
    found = data.get(key) if isinstance(data, dict) else None
    return found if isinstance(found, dict) else {}


def _declared(data: Any) -> Mapping[str, Collection[str]]:
    return {key: section(data, key).keys() for key in _NAMED_SECTIONS}
