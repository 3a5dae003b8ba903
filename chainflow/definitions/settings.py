"""Read `chainflow.yaml`, which holds what the chains of a workspace share."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from chainflow import templates
from chainflow.calendars.model import Schedule
from chainflow.calendars.schedule import Calendars, parse_schedule
from chainflow.definitions.calendars import CalendarField, CalendarName, FileReader, read_calendars
from chainflow.definitions.chain import ChainDefaults, OwnDefaults
from chainflow.definitions.dates_file import read_dates
from chainflow.definitions.document import Document
from chainflow.definitions.fields import SETTINGS_FILE, AnyCase, Delay, Name, OneOrMany, Text, Zone
from chainflow.definitions.file_servers import FileServersSection
from chainflow.definitions.model import KnownNames, Mistake, Model, section, validate_document
from chainflow.definitions.people import PeopleSection
from chainflow.definitions.profiles import PROFILE_NAME, profiles_of, unknown_profile_message, with_profile
from chainflow.definitions.sign_in import SignIn
from chainflow.definitions.steps import Program
from chainflow.definitions.variables import ENVIRONMENT_REFERENCE, VarFiller, Vars
from chainflow.protocols.errors import InvalidDefinition, Position, Problem, suggest

_NAMED_SECTIONS = ("connections", "programs", "pools", "channels", "calendars")
_PASSWORD_REFERENCE = re.compile(
    r"(?i)(?:://[^:/@]*:(?=[^/]*@)|(?:password|passwd|pwd|token|secret)=)\$\{(\w+)\}"
)


def _check_lease(span: timedelta) -> timedelta:
    if not timedelta(seconds=1) <= span <= timedelta(days=1):
        raise ValueError("a lease lasts from 1s to 1d. The default is 30s.")
    return span


def _check_web_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url):
        raise ValueError("this is not the address of a site. Write it like https://ops.example.com/chainflow")
    return url


def _check_var_name(name: str) -> str:
    if not name.isidentifier():
        raise ValueError(
            f"templates could not refer to '{name}'. Use letters, digits and _, like input_folder."
        )
    return name


def _check_var(text: str) -> str:
    if templates.is_template(text):
        raise ValueError(
            "a var is plain text, and is not rendered. Move the template to where the var is used."
        )
    if "${" in ENVIRONMENT_REFERENCE.sub("", text):
        raise ValueError(
            "a var can read only ${NAME} or ${NAME:-fallback}. Vars are stored and shown, so a secret such as"
            " ${file:PATH} belongs in a step's 'env'."
        )
    return text


def _check_pattern(pattern: str) -> str:
    if pattern.startswith("/") or ".." in pattern.split("/"):
        raise ValueError("chains lie inside the workspace. Start from there, like chains/**/*.yaml.")
    if not pattern.lower().endswith((".yaml", ".yml", "*")) or "{" in pattern:
        raise ValueError(
            f"'{pattern}' matches no chain file. Write a pattern with * or ?, like chains/**/*.yaml."
        )
    return pattern


def _check_profile_name(name: str) -> str:
    if not PROFILE_NAME.fullmatch(name):
        raise ValueError(f"'{name}' cannot name a profile. Use up to 64 letters, digits, - and _, like prod.")
    return name


def _check_profile(keys: dict[str, Any] | None) -> dict[str, Any]:
    """Check a profile's own keys. The settings that it overrides are checked once it is chosen."""
    known = ["db", *(key for key in SettingsFile.model_fields if key != "profiles")]
    for key, value in (keys or {}).items():
        if key not in known:
            raise Mistake(f"a profile has no key '{key}'. {suggest(key, known, 'keys')}", key)
        if key == "db" and not (isinstance(value, str) and value and "${" not in value):
            raise Mistake("'db' is a store's URL or path, as plain text. Give a password by PGPASSWORD.", key)
    return keys or {}


class Defaults(OwnDefaults):
    """These are the keys that a workspace's chains, steps and jobs have unless they give their own."""

    chain: ChainDefaults | None = None


class SettingsFile(Model):
    chains: Annotated[tuple[Annotated[str, AfterValidator(_check_pattern)], ...], OneOrMany] | None = Field(
        None, min_length=1, description="Patterns of the chain files. By default, those directly in chains/."
    )
    vars: dict[
        Annotated[str, AfterValidator(_check_var_name)], Annotated[Text, AfterValidator(_check_var)]
    ] = Field(
        {},
        description="Text that templates see as vars.NAME. It is not secret. ${NAME} reads the environment.",
    )
    defaults: Defaults | None = None
    profiles: dict[
        Annotated[str, AfterValidator(_check_profile_name)],
        Annotated[dict[str, Any] | None, AfterValidator(_check_profile)],
    ] = Field({}, description="For each environment, the settings that differ, and its store as `db`.")
    timezone: Zone | None = Field(None, description="The zone of jobs that name none.")
    connections: dict[Name, str] = Field({}, description="SQLAlchemy URLs. ${NAME} reads the environment.")
    file_servers: FileServersSection = Field(
        {},
        description="Credentials by server, like s3://bucket or sftp://host. ${NAME} reads the environment.",
    )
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
    web_url: Annotated[str, AfterValidator(_check_web_url)] = Field(
        "http://127.0.0.1:8080", description="Where people reach `chainflow web`, for the links in messages."
    )
    lease: Annotated[Delay, AfterValidator(_check_lease)] = Field(
        default_factory=lambda: timedelta(seconds=30),
        description="How long a silent scheduler or worker keeps its work. The default is 30s.",
    )
    people: PeopleSection = Field({}, description="Who may use the web, each with a role and groups.")
    sign_in: SignIn | None = Field(None, description="The OpenID provider through which people sign in.")


@dataclass(frozen=True)
class Settings:
    """These are a workspace's validated settings, with its calendars loaded."""

    spec: SettingsFile = field(default_factory=SettingsFile)
    document: Document = field(default_factory=lambda: Document("", SETTINGS_FILE))
    calendars: Calendars = field(default_factory=Calendars)
    readable: bool = True
    profile: str | None = None
    vars: Vars = field(default_factory=Vars)
    # The text of each file that a calendar names.
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def declared(self) -> Mapping[str, Collection[str]] | None:
        return {**_declared(self.document.data), "calendars": self.calendars} if self.readable else None

    def written_calendar(self, name: str) -> dict[str, Mapping[str, Any]] | None:
        """Return the keys of a calendar and of those that it uses, with the dates of any file written out."""
        if name not in self.calendars:
            return None
        calendar = self.calendars[name]
        spec = self.spec.calendars[calendar.name]
        keys: dict[str, Any] = {key: getattr(spec, key) for key in ("schedule", "dates", "holidays")}
        keys |= {"categories": spec.categories or None, "start": spec.start and spec.start.isoformat()}
        if spec.file is not None:
            keys["dates"] = [str(day) for day in read_dates(self.files[spec.file], spec.file)]
        own = {key: list(value) if isinstance(value, tuple) else value for key, value in keys.items()}
        written: dict[str, Mapping[str, Any]] = {
            name: {k: value for k, value in own.items() if value is not None}
        }
        for used in calendar.schedule.uses:
            written |= self.written_calendar(used.name.casefold()) or {}
        return written

    def resolved(self, schedule: Schedule) -> Schedule:
        """Return a pinned chain's schedule with today's calendars. Raises TextError if one of them is gone."""
        return parse_schedule(schedule.text, self.calendars)


def _no_files(name: str) -> str:
    raise InvalidDefinition([Problem(Position(name), "there is no workspace to find this file in.")])


def read_settings(
    text: str, file: str = SETTINGS_FILE, read_file: FileReader = _no_files, profile: str | None = None
) -> Settings:
    """Return the settings as they stand under a profile. Raises InvalidDefinition."""
    settings = read_settings_without_calendars(text, file, profile)
    files: dict[str, str] = {}
    calendars = read_calendars(
        settings.spec.calendars, settings.document, lambda name: files.setdefault(name, read_file(name))
    )
    return replace(settings, calendars=calendars, files=files)


def read_settings_without_calendars(
    text: str, file: str = SETTINGS_FILE, profile: str | None = None
) -> Settings:
    """Return the settings as far as their own text gives them. Raises InvalidDefinition."""
    written = Document(text, file)
    if profile is not None and profile not in profiles_of(written):
        raise InvalidDefinition([Problem(Position(file), unknown_profile_message(written, profile))])
    document = with_profile(written, profile)
    elsewhere = {
        name: other for other, keys in profiles_of(written).items() for name in section(keys, "vars")
    }
    texts = {name: str(text) for name, text in section(document.data, "vars").items()}
    available = Vars.read(texts, elsewhere)
    # A var without a value is an error only of the chains that use it.
    filler = VarFiller(Vars({**dict.fromkeys(available.missing, "{}"), **available.values}))
    # With no vars at all, a program may mean a parameter of that name.
    scope = KnownNames(declared=_declared(document.data), vars=filler if texts or elsewhere else None)
    spec, problems = validate_document(SettingsFile, document, scope)
    if spec is None or document.problems:
        raise InvalidDefinition(list(dict.fromkeys(document.problems + problems)))
    if problems := list(_secrets_in_vars(spec, document)):
        raise InvalidDefinition(problems)
    return Settings(spec, document, profile=profile, vars=available)


def _secrets_in_vars(spec: SettingsFile, document: Document) -> Iterator[Problem]:
    urls = [*spec.connections.values(), *spec.channels.values(), spec.broker or ""]
    passwords = {name for url in urls for name in _PASSWORD_REFERENCE.findall(url)}
    for server in spec.file_servers.values():
        given = filter(None, (server.secret_key, server.session_token, server.password, server.passphrase))
        passwords |= {reference[2:-1] for reference in given}
    if spec.sign_in:
        passwords.add(spec.sign_in.client_secret[2:-1])
    for name, text in spec.vars.items():
        for found in ENVIRONMENT_REFERENCE.finditer(text):
            if found[1] in passwords:
                message = (
                    f"{found[1]} holds a password, and vars are stored and shown. Read it in a step's 'env'."
                )
                yield Problem(document.value_position(["vars", name], found.start(), len(found[0])), message)


def _declared(data: Any) -> Mapping[str, Collection[str]]:
    return {key: section(data, key).keys() for key in _NAMED_SECTIONS}
