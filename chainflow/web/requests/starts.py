"""Define the requests that open runs."""

from pydantic import Field

from chainflow.api.context import Context
from chainflow.api.corrections.backfill import BackfillScope
from chainflow.api.corrections.downstream import DownstreamPlan, plan_downstream
from chainflow.api.jobs.queued_backfill import BackfillPlan, BackfillResult, preview_backfill, queue_backfill
from chainflow.api.runs import background
from chainflow.api.runs.background import ActionResult, CorrectionResult
from chainflow.api.runs.plan import RunPlan, plan_run
from chainflow.api.runs.start import RequestBuilder, StartOptions
from chainflow.protocols.records import RestartOverrides
from chainflow.web.requests.base import WAIVE, ActionRequest, Params, Steps


class StartRequest(ActionRequest, title="Start"):
    """Asks to start or restart a run and, for a correction, all that used it."""

    params: Params = Field({})
    again: bool = Field(
        False, description="Redo it even if it has succeeded: from nothing, or as from_steps says."
    )
    from_steps: Steps = Field([], description="For a restart: redo these too, and all after them.")
    redo: Steps = Field([], description="Like from_steps, and allowed for a step marked `once`.")
    assume: dict[str, str] = Field(
        {}, description="A result for a step, unexecuted: SUCCEEDED or FAILED:CODE."
    )
    downstream: bool = Field(
        False, description="Also redo every instance that used this one, and so on down."
    )
    waive: list[str] = Field([], description=WAIVE)

    def preview(self, context: Context, build: RequestBuilder, target: str) -> RunPlan | DownstreamPlan:
        return (plan_downstream if self.downstream else plan_run)(
            context, build(context, target, self._options)
        )

    def apply(self, context: Context, build: RequestBuilder, target: str) -> ActionResult | CorrectionResult:
        start = background.start_with_downstream if self.downstream else background.start
        return start(context, build(context, target, self._options))

    @property
    def _options(self) -> StartOptions:
        return StartOptions(
            params=self.params,
            overrides=RestartOverrides(self.from_steps, self.redo, self.assume),
            again=self.again,
            waive=self.waive,
            reason=self.reason,
            guard=self.guard,
        )


class BackfillRequest(ActionRequest, title="Backfill"):
    """Asks to run a job for each of its past times in a span."""

    first: str = Field(
        alias="from", description="The first day or time. With `trigger: needs`, a business date."
    )
    last: str = Field(alias="to", description="The last one, which is included.")
    params: Params = Field({})
    again: bool = Field(False, description="Also redo those that have succeeded.")
    stale: bool = Field(False, description="Redo only those that are stale.")
    upstream: bool = Field(False, description="Also run what they need and lack.")
    downstream: bool = Field(False, description="Also redo every instance that used them, and so on down.")
    parallel: int = Field(1, ge=1, le=1000, description="How many of the job's runs may be live at once.")

    def preview(self, context: Context, job: str) -> BackfillPlan:
        return preview_backfill(context, self._scope(job), self._options)

    def apply(self, context: Context, job: str) -> BackfillResult:
        return queue_backfill(context, self._scope(job), self._options)

    def _scope(self, job: str) -> BackfillScope:
        same = {"first", "last", "stale", "upstream", "downstream", "parallel"}
        return BackfillScope(job=job, **self.model_dump(include=same))

    @property
    def _options(self) -> StartOptions:
        return StartOptions(params=self.params, again=self.again, reason=self.reason, guard=self.guard)
