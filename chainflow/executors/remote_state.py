"""All that an attempt on a worker has said so far, in a form that the store can carry to its driver."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from chainflow.protocols.attempts import LeaseExpired, Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.states import StepState, StepStatus


@dataclass(frozen=True)
class RemoteAttemptState:
    """A driver that hears only the latest of these, or hears one twice, misses nothing and doubles nothing."""

    update: ProgressUpdate = field(default_factory=ProgressUpdate)
    # It waits for the output of this step.
    question: str | None = None
    outcome: Outcome | None = None

    @property
    def wants_answer(self) -> bool:
        return self.update.awaited or self.question is not None

    def after(self, message: ProgressUpdate | OutputRequest | Outcome) -> Self:
        match message:
            case OutputRequest(step):
                return replace(self.after(ProgressUpdate()), question=str(step))
            case Outcome():
                return replace(
                    self.after(message.update or ProgressUpdate()), outcome=message._replace(update=None)
                )
        changed = {name: value for name, value in message._asdict().items() if value is not None}
        changed["run_context"] = (self.update.run_context or {}) | (message.run_context or {})
        return replace(self, update=self.update._replace(**changed), question=None)

    def as_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            "update": self.update._asdict(),
            "question": self.question,
            "outcome": outcome and [*outcome.status, outcome.error, outcome.output],
            "lapsed": isinstance(outcome, LeaseExpired),
            "may_retry": not outcome or outcome.may_retry,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any] | None) -> Self:
        if data is None:
            return cls()
        news = cls(ProgressUpdate(**data["update"]), data["question"])
        if data["outcome"] is None:
            return news
        state, code, exit_status, error, output = data["outcome"]
        kind = LeaseExpired if data["lapsed"] else Outcome
        status = StepStatus(StepState(state), code, exit_status)
        return replace(news, outcome=kind(status, error, output, may_retry=data.get("may_retry", True)))
