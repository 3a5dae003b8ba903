from datetime import UTC, datetime

import pytest


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """It is noon on Monday, 4 January 2027, in Berlin, until a test calls this with another time in UTC."""

    def set_to(*moment):
        monkeypatch.setattr("chainflow.api.chains.validate.utc_now", lambda: datetime(*moment, tzinfo=UTC))

    set_to(2027, 1, 4, 11)
    return set_to
