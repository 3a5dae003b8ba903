"""A plugin that gives every test's workspace a PostgreSQL store: pytest -p tests.store.on_postgres tests/cli"""

import pytest

from chainflow.store.database import Store
from chainflow.workspace.folder import Folder


@pytest.fixture(autouse=True)
def store_on_postgres(request, monkeypatch):
    if "project" not in request.fixturenames:
        return
    request.getfixturevalue("plain_environment")
    project, url = request.getfixturevalue("project"), request.getfixturevalue("postgres_store")
    monkeypatch.setenv("CHAINFLOW_DB", url)
    project.folder, in_sqlite = Folder(project.root, url), project.sql

    def sql(query, database=None):
        if database:
            return in_sqlite(query, database)
        with Store(url) as store, store.write() as tx:
            result = tx.exec_driver_sql(query.replace("%", "%%"))
            return list(map(tuple, result)) if result.returns_rows else []

    project.sql = sql
