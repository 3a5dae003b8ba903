"""Define the request to approve or reject."""

from pydantic import Field

from chainflow.api.approvals.decide import DecisionResult, decide
from chainflow.api.context import Context
from chainflow.protocols.approvals import DecisionKind
from chainflow.web.requests.base import ActionRequest

_DECISIONS = {"approve": DecisionKind.APPROVED, "reject": DecisionKind.REJECTED}


class DecisionRequest(ActionRequest, title="Decision"):
    """Asks to approve or reject what a step shows. Its guard is the fingerprint."""

    fingerprint: str | None = Field(
        None, description="Of what was shown. It is needed once the step's request has changed in this run."
    )

    def apply(self, context: Context, run: str, step: str, verb: str) -> DecisionResult:
        fingerprint = self.guard if self.fingerprint is None else self.fingerprint
        return decide(context, run, step, _DECISIONS[verb], self.reason, fingerprint)
