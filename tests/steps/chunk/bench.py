"""Run a chunk step without an engine, on real files and databases, in the test's own process."""

import json
import sys
import uuid
from datetime import UTC, datetime
from textwrap import dedent

import pytest
from sqlalchemy import text

from chainflow import StepContext, StepFailed, templates
from chainflow.connections.databases import engine_for
from chainflow.connections.file_servers.servers import FileServers
from chainflow.definitions.chunk import Chunk
from chainflow.protocols.attempts import DriverReply
from chainflow.steps.chunk.checkpoints.repository import checkpoint_engine, read_rejects
from chainflow.steps.chunk.reject_export import csv_pieces, json_lines_pieces
from chainflow.steps.chunk.work import work_for
from chainflow.steps.task import Task
from chainflow.workspace.folder import Folder

TABLE = {"table": "t", "connection": "dwh"}


class Bench:
    """Each `run` is another attempt at the same step, until `start_over`."""

    def __init__(self, root, url):
        self.root = root
        self.connections = {"dwh": url}
        self.is_sqlite = url.startswith("sqlite")
        self.file_servers = {}
        self.should_stop = lambda: False
        self.start_over()

    def start_over(self):
        self.epoch, self._contexts = uuid.uuid4().hex, {}

    def write(self, name, content):
        (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def module(self, code):
        """Write this code as the module `own`, and import it."""
        self.write("own.py", dedent(code))
        sys.modules["own"] = module = type(sys)("own")
        exec(compile(dedent(code), str(self.root / "own.py"), "exec"), vars(module))
        return module

    def sql(self, *statements):
        with engine_for("dwh", self.connections, self.root).begin() as connection:
            for statement in statements:
                result = connection.execute(text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None

    def run(self, read=None, write=TABLE, *, part=None, partition=None, params=None, **keys):
        spec = Chunk.model_validate(
            {"read": read or {"csv": "in.csv"}, "write": write, "retry_delay": "0s"} | keys
        )
        task = Task(
            work=work_for(spec, lambda template: templates.render(template, {"partition": partition})),
            run_id=1,
            chain="c",
            step="s",
            attempt=1,
            planned=datetime.now(UTC),
            root=self.root,
            chain_folder=self.root,
            log=str(self.root / "log"),
            params=params or {},
            connections=self.connections,
            file_servers=FileServers(self.file_servers, self.root),
            epoch=self.epoch,
            part=part,
            partition=partition,
            step_context=self._contexts.get(part, {}),
        )
        self._part, self._connection = part, task.work.connection
        self.context = StepContext(task, self)
        output = task.work.perform(self.context)
        return tuple(output[name] for name in ("read", "write", "filter", "skip"))

    def failure(self, *arguments, **keys):
        with pytest.raises(StepFailed) as caught:
            self.run(*arguments, **keys)
        return str(caught.value)

    def items(self, content, name="in.csv", skip_limit=0, **options):
        """Return the items that a reader makes of a file with this content."""
        self.start_over()
        self.write(name, content)
        self.run({name.rpartition(".")[2]: name, **options}, {"jsonl": "out.jsonl"}, skip_limit=skip_limit)
        return [json.loads(line) for line in self.read("out.jsonl").split("\n")[:-1]]

    def rejects(self):
        engine = checkpoint_engine(
            self._connection, self.connections, self.root, Folder(self.root).checkpoints
        )
        return [reject for _, reject in read_rejects(engine, self.epoch, 1)]

    def reasons(self):
        return {reject.origin.line: reject.reason for reject in self.rejects()}

    # These stand in for the step's link to its driver.

    def tell(self, update):
        pass

    def watch(self, changes):
        pass

    def ask(self, update):
        self._contexts[self._part] = update.step_context
        return DriverReply()

    def stop_requested(self):
        return self.should_stop()


def numbered(count, bad=()):
    """Return CSV of `id,amount`, in which an id is on line id + 1. A bad row has a negative amount."""
    return "id,amount\n" + "".join(f"{n},{-n if n in bad else n}\n" for n in range(1, count + 1))


def as_csv(rejects):
    return b"".join(csv_pieces(lambda: rejects))


def as_json_lines(rejects):
    return b"".join(json_lines_pieces(lambda: rejects))
