"""Define the objects that a database would hold once the scripts had run."""

import unicodedata
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chainflow.analysis.findings import Severity
from chainflow.oracle.plsql.names import OracleName
from chainflow.oracle.plsql.source import SourceSpan, Text, Unknown
from chainflow.oracle.plsql.syntax import Value
from chainflow.protocols.errors import Problem

Kind = Literal["chain", "step", "program", "job", "schedule", "file watcher", "argument", "mail"]


class Remark(NamedTuple):
    """A note about a script. One without a severity is no fault, and is shown only as a to-do of an import."""

    span: SourceSpan
    code: str
    message: str
    severity: Severity | None = None


@dataclass(eq=False)
class Entry:
    """An object of the Scheduler. Its attributes are named after the parameters that set them."""

    kind: Kind
    name: OracleName
    attributes: dict[str, Value] = field(default_factory=dict)
    # A program's arguments, or a job's notifications.
    parts: list["Entry"] = field(default_factory=list)
    # Set if the script may define it differently at run time.
    unknown: Unknown | None = None
    dropped: bool = False
    # The zone that the script had set for the session when this got its start.
    session_zone: Text | None = None

    def text(self, attribute: str) -> str:
        value = self.attributes.get(attribute)
        return value.value if isinstance(value, Text) else ""

    def span_of(self, attribute: str) -> SourceSpan:
        value = self.attributes.get(attribute)
        return value.span if isinstance(value, Text) else self.name.span


class RuleEntry(NamedTuple):
    """A chain rule as the script wrote it."""

    condition: Text
    action: Text
    comment: str = ""


@dataclass(eq=False)
class ChainStructure:
    """A chain's steps and rules by name, and the unknowns that could change them."""

    steps: dict[str, Entry] = field(default_factory=dict)
    rules: dict[object, RuleEntry] = field(default_factory=dict)
    unknowns: dict[SourceSpan, Unknown] = field(default_factory=dict)
    # Steps that were altered without having been defined.
    undefined_steps: dict[str, Entry] = field(default_factory=dict)

    def copy(self) -> "ChainStructure":
        return ChainStructure(**{name: dict(part) for name, part in vars(self).items()})

    def altered(self, name: OracleName) -> dict[str, Value]:
        return self.undefined_steps.setdefault(name.key, Entry("step", name)).attributes

    def add_unknowns(self, *unknowns: Unknown | None) -> None:
        self.unknowns.update({unknown.span: unknown for unknown in unknowns if unknown})


@dataclass(eq=False)
class ChainEntry(Entry):
    """A chain in the catalog, with the files that define it and what was found wrong in them."""

    structure: ChainStructure = field(default_factory=ChainStructure)
    # The conditions under which it is created. Whatever is done under the same ones is certain.
    guards: tuple[Unknown, ...] | None = None
    files: dict[str, None] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)


@dataclass
class Catalog:
    """All Scheduler objects that the scripts define."""

    chains: dict[str, ChainEntry] = field(default_factory=dict)
    # Programs, jobs, schedules and file watchers.
    others: dict[tuple[Kind, str], Entry] = field(default_factory=dict)
    passwords: set[str] = field(default_factory=set)
    # The Scheduler's attribute default_timezone.
    default_zone: Text | None = None
    # The problems and remarks that belong to no single chain.
    problems: list[Problem] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    _schemas: dict[str, str] = field(default_factory=dict)

    def resolved(self, name: OracleName) -> OracleName:
        """Return the name as the catalog keys it. A schema is kept only to tell apart two objects of one name."""
        key = unicodedata.normalize("NFC", name.key).upper()
        if name.schema and self._schemas.setdefault(key, name.schema) != name.schema:
            written = f"{name.schema}_{name.written}"
            return name._replace(written=written, key=f"{name.schema}.{key}", schema=None)
        return name._replace(key=key, schema=None)

    def find(self, kind: Kind, name: OracleName) -> Entry | None:
        key = self.resolved(name).key
        return self.chains.get(key) if kind == "chain" else self.others.get((kind, key))

    def chain(self, name: OracleName) -> ChainEntry:
        """Return the chain, adding it if it is new, since a script may extend a chain that was created elsewhere."""
        name = self.resolved(name)
        if name.key not in self.chains:
            self.chains[name.key] = ChainEntry("chain", name)
        chain = self.chains[name.key]
        chain.files[name.span.source.file] = None
        chain.structure.add_unknowns(name.unknown)
        return chain
