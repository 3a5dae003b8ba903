"""Define the content of a notification."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from chainflow import templates
from chainflow.definitions.notifications import Level, Message
from chainflow.protocols.records import Attribution
from chainflow.protocols.text import displayable, hints_for_profile, shell_word, shortened

MAX_TITLE_LENGTH = 200
MAX_BODY_LENGTH = 10_000
# Colours from a step's output, and control characters.
_NOT_TEXT = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Notice:
    """The title, body and level of a notification, in plain text."""

    title: str
    body: str
    level: Level

    def attributed(self, about: Attribution) -> Self:
        """Return our own wording with the chain's owner, tags and profile, and with commands for that profile."""
        facts = {"Owner": about.owner, "Tags": ", ".join(about.tags), "Profile": about.profile}
        lines = "\n".join(f"{name}: {fact}" for name, fact in facts.items() if fact)
        body = "\n\n".join(filter(None, [hints_for_profile(self.body, about.profile), lines]))
        return replace(
            self, title=f"[{about.profile}] {self.title}" if about.profile else self.title, body=body
        )

    def with_template(self, message: Message, values: Mapping[str, object]) -> Self:
        """Return the notice with the title, body and level that the user's message gives. Raises RenderError."""
        title = templates.render(message.title or "", values).strip() or self.title
        body = templates.render(message.message or "", values).strip() or self.body
        return replace(self, title=title, body=body, level=message.level or self.level)

    def with_template_or_default(self, message: Message, values: Mapping[str, object]) -> Self:
        """Apply the user's message or, if its template fails, keep the default text and say so."""
        try:
            return self.with_template(message, values)
        except templates.RenderError as error:
            note = f"This is the default message, since the template under 'notify' failed: {error}"
            return replace(self, body=f"{self.body}\n\n{note}", level=message.level or self.level)

    def as_plain_text(self) -> Self:
        """Return the notice shortened and without control characters. The title becomes one line, to fit a header."""
        title = " ".join(_NOT_TEXT.sub("", displayable(self.title).replace("\r", " ")).split())
        body = _NOT_TEXT.sub("", displayable(self.body)).strip() or title
        return replace(self, title=shortened(title, MAX_TITLE_LENGTH), body=shortened(body, MAX_BODY_LENGTH))


def attribution_values(about: Attribution) -> dict[str, object]:
    """Return what a message's templates see of it."""
    return {"owner": about.owner or "", "tags": list(about.tags), "profile": about.profile or ""}


def command_line(*words: object) -> str:
    return " ".join(map(shell_word, ["chainflow", *map(str, words)]))
