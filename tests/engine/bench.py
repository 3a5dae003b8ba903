"""A run with no store, no processes and no clock."""

from datetime import UTC, datetime, timedelta
from textwrap import dedent

from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from chainflow.engine.restart.initial_steps import fresh_steps
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.records import RunRecord

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def chain_of(steps, rules, head=""):
    """`steps` is names, or a mapping from each name to its further keys."""
    steps = steps if isinstance(steps, dict) else dict.fromkeys(steps.split(), "")
    lines = [head, "steps:", *(f"  {name}: {{run: 'true', {keys}}}" for name, keys in steps.items())]
    lines += ["rules: |", *(f"  {rule}" for rule in dedent(rules).strip().splitlines())]
    return read_chain(Document("\n".join(lines), "c.yaml"))


class Bench:
    def __init__(self, chain, steps=None):
        record = RunRecord(
            id=1, instance_id=1, generation="g", chain_name="c", digest="d", params={},
            planned_at=NOON, timezone="UTC", user_name="oncall", created_at=NOON,
        )  # fmt: skip
        self.now = NOON
        self.run = LiveRun(record, chain, steps or fresh_steps(chain), [])
        self.run.begin(self.now)
        self.begin_ready()

    @property
    def states(self):
        return {name: step.state.value for name, step in self.run.steps.items()}

    def begin_ready(self):
        self.run.process_completions(self.now)
        while self.run.to_begin:
            if self.run.is_ready(name := self.run.to_begin.popleft()):
                self.run.begin_attempt(name, self.now)

    def end(self, name, status, **more):
        self.run.end_attempt(name, Outcome(status, **more), self.now)
        self.begin_ready()

    def pass_time(self, seconds):
        self.now += timedelta(seconds=seconds)
        for name in self.run.steps:
            self.run.on_timer(name, self.now)
        self.begin_ready()
