"""Turn the deadlines of a definition into records for the store, and tell when one has been met."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from chainflow.definitions.chain import Chain
from chainflow.definitions.deadlines import Deadline, Tier
from chainflow.notify.events import subscriptions
from chainflow.planning.network import WHOLE_RUN
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.store.queries.deadlines import DeadlineRecord, PendingAlert
from chainflow.store.queries.run_history import StepSummary


def deadlines_of(chain: Chain, job: str | None) -> dict[str, Deadline]:
    """Return the deadlines by step. One without channels inherits the nearest."""
    every = {step or WHOLE_RUN: deadline for step, deadline in chain.deadlines(job).items()}
    whole = every.get(WHOLE_RUN)
    on_failure = (message for each in subscriptions(chain, [job] if job else []) for message in each.failed)
    nearest = (whole and whole.prediction_channels) or next((message.to for message in on_failure), ())
    return {
        name: deadline if deadline.prediction_channels else deadline.model_copy(update={"to": nearest})
        for name, deadline in every.items()
    }


def build_records(
    chain: Chain, job: str | None, occasion: str, planned: datetime, params: Mapping[str, str]
) -> Iterator[DeadlineRecord]:
    """Yield a record for each deadline of one occasion. `planned` must be in the deadlines' time zone."""
    for step, deadline in deadlines_of(chain, job).items():
        if due := deadline.due(planned):
            record = DeadlineRecord(
                occasion=occasion,
                step_name=step,
                chain_name=chain.name,
                job_name=job,
                params=dict(params),
                planned_at=planned,
                timezone=str(planned.tzinfo),
                due_at=due,
                alerts=[],
                warn=list(deadline.prediction_channels),
            )
            record.set_alerts(_alerts(deadline, planned, due))
            yield record


def met_at(
    record: DeadlineRecord, run: RunRecord | None, steps: Mapping[str, StepRecord | StepSummary]
) -> datetime | None:
    """Return when the deadline was met, or None. A run that succeeds without the step meets the step's deadline too."""
    step = steps.get(record.step_name)
    if record.met_at or run is None:
        return record.met_at
    if step and step.state is StepState.SUCCEEDED:
        return step.ended_at or run.created_at
    return run.ended_at if run.state is RunState.SUCCEEDED else None


def alert_time(alert: PendingAlert) -> datetime:
    return datetime.fromisoformat(alert["at"])


def _alerts(deadline: Deadline, planned: datetime, due: datetime) -> list[PendingAlert]:
    """Return the alerts in order of time. Unless one falls on the deadline itself, one is added there for everyone."""
    tiers = list(deadline.alerts)
    if all(tier.moment(planned, due) != due for tier in tiers):
        everyone = dict.fromkeys([*deadline.to, *(channel for tier in tiers for channel in tier.to)])
        tiers.append(Tier.model_construct(to=tuple(everyone)))
    alerts = [
        PendingAlert(
            number=number,
            at=(moment := tier.moment(planned, due)).isoformat(),
            level=tier.level or ("critical" if moment >= due else "warning"),
            to=list(tier.to or deadline.prediction_channels),
            start=tier.start,
            stop=tier.stop,
            message=tier.message,
        )
        for number, tier in enumerate(tiers, 1)
    ]
    return sorted(alerts, key=alert_time)
