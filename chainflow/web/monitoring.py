"""Serve the health check for a load balancer, and the metrics for Prometheus."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from flask import Blueprint, Response, g, request
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.registry import Collector

from chainflow.api.admin.health import Health, get_health
from chainflow.api.chains.detail import LatestResult, latest_results
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.states import RunState
from chainflow.protocols.text import displayable
from chainflow.web.access import api_context

routes = Blueprint("monitoring", __name__)


@routes.before_app_request
def refuse_without_store() -> None:
    if request.endpoint not in ("static", "monitoring.healthz") and g.role:
        g.server.check_store(will_act=request.method == "POST")


@routes.get("/healthz")
def healthz() -> ResponseReturnValue:
    """Say whether the store answers, and no more, since this needs no token."""
    try:
        g.server.store_watch.check_answers(api_context())
    except ChainflowError:
        return {"status": "the store does not answer"}, 503
    return {"status": "ok"}


@routes.get("/metrics")
def metrics() -> Response:
    chains = {result.chain: result for result in latest_results(api_context())}
    collector = _WorkspaceCollector(get_health(api_context()), chains)
    return Response(generate_latest(collector), content_type=CONTENT_TYPE_LATEST)


@dataclass
class _WorkspaceCollector(Collector):
    health: Health
    chains: dict[str, LatestResult]

    def collect(self) -> Iterator[Metric]:
        yield _metric("schedulers", "Schedulers that are alive.", [({}, len(self.health.status.schedulers))])
        yield _metric(
            "attention", "What the overview lists as needing attention.", [({}, self.health.issue_count)]
        )
        yield from self._run_metrics()
        yield from self._job_metrics()
        yield from self._deadline_metrics()

    def _run_metrics(self) -> Iterator[Metric]:
        live: Counter[tuple[str, str]] = Counter()
        for each in self.health.status.live_counts:
            live[each.chain, each.state] += each.runs
        # Zeros too, so that an alert on a stall ends with the stall.
        states = ("QUEUED", "RUNNING", "CHAIN_STALLED", "DEAD")
        yield _metric(
            "live_runs",
            "Runs that have not ended.",
            [
                ({"chain": chain, "state": state}, live[chain, state])
                # A run outlives its chain's file.
                for chain in dict.fromkeys([*self.chains, *(chain for chain, _ in live)])
                for state in states
            ],
        )
        last = {chain: result for chain, result in self.chains.items() if result.state}
        yield _metric(
            "last_run_succeeded",
            "1 if the chain's latest finished run succeeded.",
            [({"chain": chain}, run.state is RunState.SUCCEEDED) for chain, run in last.items()],
        )
        successes = {
            chain: (start.timestamp(), end.timestamp())
            for chain, _, start, end in last.values()
            if start and end
        }
        yield _metric(
            "last_success_timestamp_seconds",
            "When the chain's latest success ended.",
            [({"chain": chain}, end) for chain, (_, end) in successes.items()],
        )
        yield _metric(
            "last_success_duration_seconds",
            "How long the chain's latest success took.",
            [({"chain": chain}, end - start) for chain, (start, end) in successes.items()],
        )

    def _job_metrics(self) -> Iterator[Metric]:
        jobs = [({"job_name": job.name}, job) for job in self.health.status.jobs]
        yield _metric(
            "job_state", "1 for the job's state.", [(name | {"state": job.state}, 1) for name, job in jobs]
        )
        yield _metric(
            "job_next_run_timestamp_seconds",
            "When the job fires next.",
            [(name, job.next_run_at.timestamp()) for name, job in jobs if job.next_run_at],
        )
        yield _metric(
            "job_runs", "Runs that ended.", [(name, job.run_count) for name, job in jobs], "counter"
        )
        yield _metric(
            "job_failures", "Runs that failed.", [(name, job.failure_count) for name, job in jobs], "counter"
        )

    def _deadline_metrics(self) -> Iterator[Metric]:
        slack: dict[str, float] = {}
        for deadline in self.health.status.deadlines:
            left = deadline.due - self.health.status.at if deadline.slack is None else deadline.slack
            slack[deadline.chain] = min(left.total_seconds(), slack.get(deadline.chain, float("inf")))
        yield _metric(
            "deadline_slack_seconds",
            "From the predicted finish, or else from now, to the chain's tightest open deadline.",
            [({"chain": chain}, seconds) for chain, seconds in slack.items()],
        )


def _metric(
    name: str, meaning: str, samples: Iterable[tuple[dict[str, str], float]], kind: str = "gauge"
) -> Metric:
    metric = Metric(f"chainflow_{name}", meaning, kind)
    for labels, value in samples:
        shown = {label: displayable(text) for label, text in labels.items()}
        metric.add_sample(metric.name + ("_total" if kind == "counter" else ""), shown, float(value))
    return metric
