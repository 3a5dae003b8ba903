"""Sum up the messages of an attempt on a worker, in a form that the store can carry to its driver."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from chainflow.protocols.attempts import LeaseExpired, Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.states import StepState, StepStatus


@dataclass(frozen=True)
class RemoteAttemptState:
    """This holds all that an attempt has sent so far, so a driver may miss a report, or read one twice."""

    update: ProgressUpdate = field(default_factory=ProgressUpdate)
    # The step whose output it has asked for.
    awaited_step: str | None = None
    outcome: Outcome | None = None

    @property
    def awaits_reply(self) -> bool:
        return self.update.awaited or self.awaited_step is not None

    def after(self, message: ProgressUpdate | OutputRequest | Outcome) -> Self:
        """Return the state with this message added."""
        match message:
            case OutputRequest(step):
                return replace(self.after(ProgressUpdate()), awaited_step=str(step))
            case Outcome():
                return replace(
                    self.after(message.update or ProgressUpdate()), outcome=message._replace(update=None)
                )
        return replace(self, update=self.update.followed_by(message), awaited_step=None)

    def as_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            "update": self.update._asdict(),
            "question": self.awaited_step,
            "outcome": outcome and [*outcome.status, outcome.error, outcome.output],
            "lapsed": isinstance(outcome, LeaseExpired),
            "may_retry": not outcome or outcome.may_retry,
            "note": outcome and outcome.note,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any] | None) -> Self:
        if data is None:
            return cls()
        remote = cls(ProgressUpdate(**data["update"]), data["question"])
        if data["outcome"] is None:
            return remote
        state, code, exit_status, error, output = data["outcome"]
        kind = LeaseExpired if data["lapsed"] else Outcome
        status = StepStatus(StepState(state), code, exit_status)
        outcome = kind(status, error, output, may_retry=data.get("may_retry", True), note=data.get("note"))
        return replace(remote, outcome=outcome)
