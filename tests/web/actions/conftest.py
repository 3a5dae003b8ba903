import pytest

from chainflow.api.runs import hand_over


@pytest.fixture
def undriven(monkeypatch):
    """Leave runs queued, as for a scheduler, so that a test drives them itself and starts no process."""
    monkeypatch.setattr(hand_over, "has_scheduler", lambda *_: True)
