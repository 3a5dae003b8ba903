"""Describe the work that a checkpoint belongs to, and tell what has changed since it was made."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chainflow.connections.locations import DEFAULT_PORTS, read_url, sqlite_file
from chainflow.definitions.chunk_kinds import FILE_KINDS
from chainflow.protocols.errors import BadInput
from chainflow.protocols.file_urls import is_url
from chainflow.protocols.secrets import Secrets, has_fingerprint, masker
from chainflow.steps.chunk.notes import BETWEEN_WRITERS, WRITER, is_range
from chainflow.steps.chunk.options import ReaderOptions, WriterOptions

# For each aspect of the work, a text for people and a digest to compare. An aspect that is not known is left out.
Fingerprint = dict[str, list[str]]

TARGET_DATABASE = "the database that it writes"
_KEY, _PART = "the key", "the part"
# Where the input, the output and the checkpoint are. A step that resumes checks whether their content has moved too.
INPUT_FILE, _OUTPUT_FILE = "the input file", "the output file"
_LOCATIONS = (INPUT_FILE, _OUTPUT_FILE, TARGET_DATABASE)
# In a list of writers, each has aspects of its own, which end in its number.
_ONE_WRITER, _OF_WRITER = "writer ", " of writer "

_SQL_TOKEN = re.compile(
    r"""(?P<quoted>'[^']*'|"[^"]*"|`[^`]*`|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$)"""
    r"|(?P<ignored>--[^\n]*|/\*(?!M?!).*?\*/|;)|\w+|\S",
    re.DOTALL,
)
# Databases disagree on where a string ends that has a backslash, or begins with q'.
_MAY_ESCAPE_QUOTES = re.compile(r"\\|\bn?q'", re.IGNORECASE)
_NAMING_OPTIONS = ("host", "port", "dbname", "database", "service", "service_name", "sid", "unix_socket")
_LONGEST_TEXT = 200


class WorkChange(NamedTuple):
    """A difference in one aspect between a stored fingerprint and the current one."""

    aspect: str
    before: str
    now: str

    def __str__(self) -> str:
        if self.before == self.now:
            return f"{self.aspect} ({self.now}) is no longer the same"
        return f"{self.aspect} was {self.before} and is now {self.now}"

    @property
    def keeps_the_rows(self) -> bool:
        """Tell whether the same rows are only ordered or divided in another way."""
        are_ranges = self.before.startswith("range ") and self.now.startswith("range ")
        return self.aspect == _KEY or (self.aspect == _PART and are_ranges)

    @property
    def may_be_a_move(self) -> bool:
        return self.aspect.partition(_OF_WRITER)[0] in _LOCATIONS


def fingerprint(
    source: ReaderOptions,
    targets: Sequence[WriterOptions],
    params: Mapping[str, Any],
    connections: Mapping[str, str],
    root: Path,
    secrets: Secrets | None = None,
) -> Fingerprint:
    """Describe which rows go where. An empty `subject` is one that is not known yet. Give `secrets` to store it."""
    found: Fingerprint = {}

    def add(aspect: str, text: str, exact: Any = None) -> None:
        found[aspect] = _entry(text, exact, secrets)

    def add_database(aspect: str, connection: str | None) -> None:
        if connection and (location := _location(connections.get(connection), root)):
            add(aspect, f"connection '{connection}'", location)

    def add_parameters(query: str) -> None:
        for name in sorted(_bound_names(query) & params.keys()):
            from chainflow.definitions.params import written  # It brings pydantic, which is slow to import.

            add(f"the parameter {name}", repr(written(params[name])))

    if source.traits.is_file:
        add("the reader", source.kind)
        if source.subject:
            add(INPUT_FILE, _file_name(source.subject))
    elif source.traits.subject == "query":
        add("the reader", f"{source.kind} `{' '.join(source.subject.split())}`", _tokens(source.subject))
        add_parameters(source.subject)
    elif source.subject:
        query = _tokens(f"SELECT * FROM {source.subject}") if source.traits.subject == "table" else None
        add("the reader", f"{source.kind} {source.subject}", query)
    if source.key:
        add(_KEY, ", ".join(source.key), [name.lower() for name in source.key])
    add_database("the database that it reads", source.connection)

    is_list, described = len(targets) > 1, [_describe_writer(target) for target in targets]
    if is_list and all(described):
        texts, exact = zip(*filter(None, described), strict=True)
        add(WRITER, BETWEEN_WRITERS.join(texts), exact)
    for number, (target, description) in enumerate(zip(targets, described, strict=True), 1):
        whose = f"{_OF_WRITER}{number}" if is_list else ""
        if description:
            add(f"{_ONE_WRITER}{number}" if is_list else WRITER, *description)
        if target.traits.is_file:
            layout = [target.encoding, target.delimiter, target.columns, target.escape_formulas]
            add(f"the output's format{whose}", "encoding, delimiter, columns or escape_formulas", layout)
            if target.fields:
                record = [target.fields, target.full_length, target.line_ending, target.positions]
                add(f"the output's record{whose}", "columns, record_length, line_ending or positions", record)
            if target.subject:
                add(_OUTPUT_FILE + whose, _file_name(target.subject))
        if target.traits.subject == "query":
            add_parameters(target.subject)
        if target.traits.is_transactional:
            add_database(TARGET_DATABASE, target.connection)
    return found


def writers_in(work: Fingerprint) -> dict[int, Fingerprint]:
    """Return the kind, the subject and the database of each writer that is known, by its number from 1."""
    names = {
        int(aspect.removeprefix(_ONE_WRITER)): entry
        for aspect, entry in work.items()
        if aspect.startswith(_ONE_WRITER)
    } or ({1: work[WRITER]} if WRITER in work else {})
    return {number: database_in(work) | {WRITER: entry} for number, entry in names.items()}


def database_in(work: Fingerprint) -> Fingerprint:
    return {aspect: entry for aspect, entry in work.items() if aspect == TARGET_DATABASE}


def part_fingerprint(partition: Any, secrets: Secrets | None = None) -> Fingerprint:
    text = ("range " if is_range(partition) else "") + json.dumps(partition, sort_keys=True)
    return {_PART: _entry(text, None, secrets)}


def find_changes(before: Fingerprint, now: Fingerprint) -> list[WorkChange]:
    """Compare a stored fingerprint with one that was made without `secrets`."""
    changes = [
        WorkChange(aspect, before[aspect][0], text)
        for aspect, (text, digest) in now.items()
        if aspect in before and not _is_same_digest(before[aspect][1], digest)
    ]
    if any(change.aspect == WRITER for change in changes):
        # It names the whole list, and a number may now stand for another writer.
        return [change for change in changes if not re.search(rf"{_ONE_WRITER}\d+$", change.aspect)]
    return changes


def _describe_writer(target: WriterOptions) -> tuple[str, Any] | None:
    """Return a text for people and a value to compare, or None if the writer's subject is not known yet."""
    if target.traits.subject == "query":
        return f"{target.kind} `{' '.join(target.subject.split())}`", _tokens(target.subject)
    if target.traits.is_file:
        return target.kind, target.kind
    text = f"{target.kind} {target.subject}"
    return (text, text) if target.subject else None


def _file_name(name: str) -> str:
    return name if is_url(name) else os.path.normpath(name)


def _entry(text: str, exact: Any, secrets: Secrets | None) -> list[str]:
    digested = json.dumps(text if exact is None else exact)
    digest = hashlib.sha256(digested.encode()).hexdigest()[:16]
    if secrets and any(_masked(each, secrets) != each for each in (text, digested)):
        # With a quick hash beside the masked text, guessing a short secret would take seconds.
        text, digest = _masked(text, secrets), secrets.fingerprint(digest)
    return [text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...", digest]


def _masked(text: str, secrets: Secrets) -> str:
    """Mask the text, except for a first word that says what kind of thing follows."""
    # A part is described in JSON and a parameter by repr, and both may escape a secret's characters.
    mask = masker([*secrets, *(quote(secret)[1:-1] for secret in secrets for quote in (json.dumps, repr))])
    kind, space, rest = text.partition(" ")
    return kind + space + mask(rest) if kind in ("table", "range", *FILE_KINDS) else mask(text)


def _is_same_digest(stored: str, digest: str) -> bool:
    is_salted = ":" in stored
    return has_fingerprint(digest, stored) if is_salted else stored == digest


def _tokens(query: str) -> list[str]:
    """Split a query so that its layout, its comments and the case of unquoted words make no difference."""
    if _MAY_ESCAPE_QUOTES.search(query):
        return query.split()
    tokens = _SQL_TOKEN.finditer(query)
    return [token["quoted"] or token[0].lower() for token in tokens if not token["ignored"]]


def _bound_names(query: str) -> set[str]:
    """Return every name that some database would take for a parameter."""
    if not _MAY_ESCAPE_QUOTES.search(query):
        query = _SQL_TOKEN.sub(lambda token: " " if token["quoted"] or token["ignored"] else token[0], query)
    return set(re.findall(r"(?<!:):(\w+)", query))


def _location(text: str | None, root: Path) -> list[Any] | None:
    """Return what identifies a URL's database whatever the user, password and driver, or None if unknown."""
    try:
        url = read_url(text or "", root)
    except BadInput:
        return None
    backend = url.get_backend_name().replace("mariadb", "mysql")
    if backend == "sqlite":
        # A file inside the workspace moves with it.
        file, root = (sqlite_file(url, root) or root).resolve(), root.resolve()
        return [backend, str(file.relative_to(root) if file.is_relative_to(root) else file)]
    host = (url.host or "").lower()
    return [
        backend,
        "localhost" if host in ("", "127.0.0.1", "::1") else host,
        url.port or DEFAULT_PORTS.get(backend),
        url.database,
        [url.query.get(name) for name in _NAMING_OPTIONS],
        re.findall(r"search_path=(\S+)", str(url.query.get("options", ""))),
    ]
