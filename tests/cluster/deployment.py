"""Run schedulers and workers as real processes. Each has a workspace of its own, as if no disk were shared."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from chainflow.store.database import Store
from tests.project import Project, eventually

LEASE_SECONDS = 6
SETTINGS = f"""
    executor: celery
    lease: {LEASE_SECONDS}s
    connections: {{dwh: "${{DWH}}"}}
    pools: {{single: 1}}
    profiles:
      prod: {{vars: {{region: "${{SALES_REGION}}"}}, connections: {{mart: "${{DWH}}"}}}}
"""
# Steps report to the test, and wait for it, through the folder $GATES.
GATE = 'echo $$ > "$GATES/$CHAINFLOW_STEP.pid"; until [ -e "$GATES/go" ]; do sleep 0.05; done'


def query(url, statement):
    with Store(url) as store, store.autocommit() as db:
        result = db.exec_driver_sql(statement.replace("%", "%%"))
        return list(map(tuple, result)) if result.returns_rows else None


@dataclass
class Machine:
    project: Project
    process: subprocess.Popen

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.project.read("stderr")

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self, *, with_its_steps=False):
        top = psutil.Process(self.pid)
        tree = [top, *(top.children(recursive=True) if with_its_steps else ())]
        _signal_all(tree, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal_all(tree, signal.SIGCONT)


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Deployment:
    def __init__(self, root, postgres, redis):
        self.postgres, self.redis = postgres, redis
        self.client, self.gates = Project(root / "client"), Project(root / "gates")
        self.store, self.warehouse = postgres.new_store(), postgres.new_database()
        self.environment = {
            "CHAINFLOW_DB": self.store,
            "CHAINFLOW_BROKER": redis.url,
            "DWH": self.warehouse,
            "GATES": str(self.gates.root),
        }
        self.machines = []
        self._root = root
        self.gates.root.mkdir()
        self.write("chainflow.yaml", SETTINGS)

    def write(self, name, text):
        """Write the file on every machine."""
        for project in (self.client, *(machine.project for machine in self.machines)):
            project.write(name, text)

    def start(self, *arguments, **environment):
        project = Project(self._root / f"{arguments[0]} {len(self.machines)}")
        shutil.copytree(self.client.root, project.root, ignore=shutil.ignore_patterns(".chainflow"))
        env = os.environ | self.environment | {"TMPDIR": str(project.root)} | environment
        with (project.root / "stderr").open("w") as log:
            self.machines.append(Machine(project, project.spawn(*arguments, env=env, stdout=log, stderr=log)))
        return self.machines[-1]

    def alive(self, command):
        return [m for m in self.machines if m.process.poll() is None and m.process.args[3] == command]

    def ensure_running(self, *, schedulers, workers, **environment):
        """Start whatever is missing, and wait until all of it is there."""
        for _ in range(schedulers - len(self.alive("scheduler"))):
            self.start("scheduler")
        for _ in range(workers - len(self.alive("worker"))):
            self.start("worker", "--max-parallel", 2, **environment)
        wanted = {machine.pid for machine in (*self.alive("scheduler"), *self.alive("worker"))}
        present = "SELECT pid FROM drivers WHERE lease_ends_at > now() UNION SELECT pid FROM workers"
        eventually(lambda: wanted <= {pid for (pid,) in self.sql(present)}, 60)

    def sql(self, statement):
        """Ask the store, by the driver alone, since tests poll this."""
        import psycopg

        with psycopg.connect(self.store.replace("+psycopg", ""), autocommit=True) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def driver_of(self, run):
        found = self.sql(f"SELECT pid FROM drivers JOIN runs ON driver_id = drivers.id WHERE runs.id = {run}")
        return next((machine for machine in self.machines if [(machine.pid,)] == found), None)

    def attempts(self, run):
        """Return the states of each step's attempts, in order."""
        found = f"SELECT step_name, array_agg(state ORDER BY number) FROM attempts WHERE run_id = {run} GROUP BY 1"
        return dict(self.sql(found))

    def detach(self, chain):
        return self.client.json("run", chain, "--detach")["run"]

    def ended(self, run):
        eventually(lambda: self.sql(f"SELECT 1 FROM runs WHERE id = {run} AND ended_at IS NOT NULL"), 60)
        return self.client.json("show", run)

    def open_gates(self):
        self.gates.write("go", "")

    def clean_up(self):
        for file in self.gates.root.iterdir():
            file.unlink()
        for machine in self.machines:
            print(f"--- {machine.project.root.name}, process {machine.pid}\n{machine.log}")
            assert "Traceback" not in machine.log


@contextmanager
def deployed(root, postgres, redis):
    deployment = Deployment(root, postgres, redis)
    try:
        yield deployment
    finally:
        for machine in deployment.machines:
            machine.project.end_processes()
        redis.client.flushall()
