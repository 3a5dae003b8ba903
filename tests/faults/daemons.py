"""Schedulers as real processes, on a store of either kind."""

import os
from pathlib import Path

from chainflow.protocols.environment import utc_now
from chainflow.store.database import Store
from chainflow.store.queries import events
from tests.project import eventually

ALTERED_CLI = Path(__file__).with_name("altered_cli.py")


class Daemons:
    """Starts commands whose output goes to a file each, and looks into their store."""

    def __init__(self, project, location=None, environment=None):
        self.project = project
        self.location = location or project.folder.store
        self.store = Store.open(self.location)
        self._environment = (environment or dict(os.environ)) | {"CHAINFLOW_DB": self.location}
        self.started = []

    def start(self, *arguments, **environment):
        with (self.project.root / f"said-{len(self.started)}").open("w") as log:
            options = {"env": self._environment | environment, "stdout": log, "stderr": log}
            self.started.append(self.project.spawn(*arguments, program=[ALTERED_CLI], **options))
        return self.started[-1]

    def scheduler(self, **environment):
        """Starts one, and waits until the store knows of it."""
        process = self.start("scheduler", **environment)
        eventually(lambda: self.column(f"SELECT 1 FROM drivers WHERE pid = {process.pid}"), 60)
        return process

    def said(self, process):
        return self.project.read(f"said-{self.started.index(process)}")

    def rows(self, query):
        with self.store.read() as tx:
            return [tuple(row) for row in tx.exec_driver_sql(query)]

    def column(self, query):
        return [value for (value,) in self.rows(query)]

    def states(self, chain):
        return self.column(f"SELECT state FROM runs WHERE chain_name = '{chain}' ORDER BY id")

    def send(self, name, *keys):
        with self.store.write() as tx:
            for key in keys or [""]:
                events.send(tx, name, str(key), None, "oncall", utc_now())

    def close(self):
        self.project.end_processes()
        self.store.close()
