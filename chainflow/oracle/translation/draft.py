"""Hold the result of translating one chain."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta
from fractions import Fraction
from typing import Any

from pydantic import ValidationError

from chainflow.analysis.findings import Severity
from chainflow.oracle.catalog.entries import Catalog, ChainEntry, Entry, Remark
from chainflow.oracle.plsql.evaluation import unknown_in
from chainflow.oracle.plsql.source import SourceSpan, Text
from chainflow.oracle.translation.passwords import masked
from chainflow.protocols.errors import Problem

Keys = dict[str, Any]


@dataclass
class ChainDraft:
    """A chain file under construction, with the settings that it needs and the remarks and problems found."""

    catalog: Catalog
    entry: ChainEntry
    # The name of the connection to the database that the script was written for.
    connection: str
    file: Keys = field(default_factory=dict)
    # The entries that it needs in chainflow.yaml, by section.
    settings: defaultdict[str, Keys] = field(default_factory=lambda: defaultdict(dict))
    # The programs that are stubs for one that could not be imported.
    stubs: set[str] = field(default_factory=set)
    # The stubs for programs that the script names and does not define.
    undefined: list[str] = field(default_factory=list)
    # The programs that the script disables. Others may arrive disabled until a person has seen to them.
    disabled: set[str] = field(default_factory=set)
    # Where the script has each step and job, by its name, and each rule, by its offset into `rules`.
    spans: dict[tuple[str | int, ...], SourceSpan] = field(default_factory=dict)
    rules: Text = field(default_factory=lambda: Text(()))
    remarks: list[Remark] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def remark(self, span: SourceSpan, code: str, message: str, severity: Severity | None = None) -> None:
        self.remarks.append(Remark(span, code, message, severity))

    def declare_connection(self) -> str:
        self.settings["connections"][self.connection] = (
            "oracle+oracledb://${ORACLE_USER}:${ORACLE_PASSWORD}@${ORACLE_HOST}?service_name=${ORACLE_SERVICE}"
        )
        return self.connection

    def description(self, entry: Entry) -> Keys:
        text = masked(entry.text("comments"), self.catalog.passwords).replace("\0", "")
        return {"description": text} if text else {}

    def duration(self, entry: Entry, attribute: str, key: str) -> Keys:
        """Return `{key: duration}` for that attribute, or an empty dict if it is unset or unusable."""
        value = entry.attributes.get(attribute)
        if isinstance(value, timedelta) and 1 <= value.total_seconds() < 10**8:
            return {key: _format_duration(value)}
        return self._unreadable(entry, attribute, "a span of time")

    def count(self, entry: Entry, attribute: str, key: str) -> Keys:
        value = entry.attributes.get(attribute)
        digits = str(value) if isinstance(value, Fraction) else entry.text(attribute).strip()
        if digits.isdecimal() and len(digits) < 16:
            return {key: int(digits)}
        return self._unreadable(entry, attribute, "a whole number")

    def remark_on_unhandled(self, entry: Entry, handled: Collection[str]) -> None:
        """Add a remark for each attribute that is set and not handled, so that none is dropped silently."""
        for attribute, value in entry.attributes.items():
            if attribute not in handled and value is not None and value is not False:
                message = f"{attribute.upper()} of {entry.name.written} has no counterpart, and is left out."
                self.remark(entry.span_of(attribute), "attribute", message)

    def _unreadable(self, entry: Entry, attribute: str, wanted: str) -> Keys:
        if (value := entry.attributes.get(attribute)) is not None:
            reason = unknown.reason if (unknown := unknown_in(value)) else f"it is not {wanted}"
            message = f"{attribute.upper()} of {entry.name.written} is left out, since {reason}."
            self.remark(entry.span_of(attribute), "attribute", message)
        return {}


def first_reason(error: ValidationError) -> str:
    detail = error.errors()[0]
    return str(detail.get("ctx", {}).get("error", detail["msg"])).rstrip(".")


def verbatim(text: str) -> str:
    """Return a template that renders as exactly this text."""
    return re.sub(r"\{[{%]+|\{\Z", lambda braces: f"{{{{ '{braces[0]}' }}}}", text)


def _format_duration(duration: timedelta) -> str:
    rest, words = round(duration.total_seconds()), []
    for unit, seconds in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, seconds)
        words += [f"{count}{unit}"] if count else []
    return "".join(words)
