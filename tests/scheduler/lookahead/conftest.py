import json
from datetime import datetime, timedelta

import pytest

from chainflow.protocols.formats import read_duration
from tests.needs.workspaces import write_chain

REPORT = "needs: [transform]\ndeadline: {at: '06:00', to: ops}"
FAILS = "run: 'echo {{ 1 // 0 }}'"


class Night:
    """A night that is two days away. Its times are spans after its midnight, and it begins at 00:30."""

    def __init__(self, estate, monkeypatch):
        self.estate, self.project = estate, estate.project
        self.midnight = (estate.now + timedelta(days=2)).replace(hour=0, minute=0, second=0, microsecond=0)
        self.day, estate.now, self._told = str(self.midnight.date()), self.time("30m"), 0
        for module in ("admin.plan", "admin.status", "runs.report", "catalog"):
            monkeypatch.setattr(f"chainflow.api.{module}.utc_now", lambda: estate.now)

    def time(self, span):
        return self.midnight + read_duration(span)

    def chain(self, name, takes="1h", head="", job="schedule: '0 1 * * *'", step="run: sleep 60", **keys):
        write_chain(
            self.project, name, head, job, step=f"{{{step}{f', takes: {takes}' if takes else ''}}}", **keys
        )

    def pipeline(self, report="trigger: needs", **ingest):
        """An hour of ingest from 01:00, two of transform, and half an hour of a report that is due at 06:00."""
        self.chain("ingest", **ingest)
        self.chain("transform", "2h", "needs: [ingest]", "trigger: needs")
        self.chain("report", "30m", REPORT, report)

    def at(self, span, **options):
        """Let the schedulers work, and return the titles of the new messages."""
        self.estate.tick_at(self.time(span), times=3, **options)
        news, self._told = self.messages[self._told :], len(self.messages)
        return [message.title for message in news]

    @property
    def messages(self):
        return sorted(self.estate.messages(), key=lambda message: message.id)

    def plan(self, *options):
        """Return the night's rows by chain, with their times as HH:MM."""
        rows = json.loads(self.project.cli("plan", "--date", self.day, *options, "--format", "json").stdout)[
            "runs"
        ]
        for row in rows:
            for key in ("start", "finish", "latest_start", "deadline"):
                row[key] = row[key] and f"{datetime.fromisoformat(row[key]) + timedelta(seconds=30):%H:%M}"
        return {row["chain"]: row for row in rows}

    def times(self, *options):
        return {chain: (row["start"], row["finish"]) for chain, row in self.plan(*options).items()}


@pytest.fixture
def night(estate, monkeypatch):
    return Night(estate, monkeypatch)
