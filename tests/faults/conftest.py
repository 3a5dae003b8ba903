from contextlib import ExitStack, closing

import pytest

from tests.faults.daemons import Daemons


@pytest.fixture
def daemons_on(request, project, monkeypatch):
    """Gives the `Daemons` of a new store, "sqlite" or "postgresql", which the test's own commands then use too."""
    with ExitStack() as stack:

        def make(kind, environment=None):
            location = request.getfixturevalue("postgres_store") if kind == "postgresql" else None
            daemons = Daemons(project, location, environment)
            monkeypatch.setenv("CHAINFLOW_DB", daemons.location)
            stack.callback(lambda: [print(daemons.said(process)) for process in daemons.started])
            return stack.enter_context(closing(daemons))

        yield make
