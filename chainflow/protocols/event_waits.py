"""Write and read the note of a step that waits for an event. The note is where the store has the event's key."""

from typing import NamedTuple, Self

from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState

NOTE_PREFIX = "waits for the event "
_BEFORE_KEY = " with key "


class AwaitedEvent(NamedTuple):
    """Names the event that a step waits for. With no key, any will do."""

    name: str
    key: str | None

    @classmethod
    def of_step(cls, step: StepRecord) -> Self | None:
        is_waiting = step.state is StepState.RUNNING and (step.note or "").startswith(NOTE_PREFIX)
        return cls.from_note(str(step.note)) if is_waiting else None

    @classmethod
    def from_note(cls, note: str) -> Self:
        name, _, key = note.removeprefix(NOTE_PREFIX).partition(_BEFORE_KEY)
        return cls(name, key or None)

    @property
    def note(self) -> str:
        return NOTE_PREFIX + self.name + (_BEFORE_KEY + self.key if self.key else "")
