"""Play a scenario through the command line, as an operator would, until its instance has succeeded."""

import json
import os
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pprint import pformat

import psutil

from tests.faults.crashes import processes_in
from tests.faults.loads.chains import TOP
from tests.faults.loads.columns import KEYS, SECRET
from tests.faults.loads.scenario import SQL_READERS
from tests.faults.loads.workspace import workspace_for
from tests.project import eventually

PATIENCE_SECONDS = 90
_COMMANDS = {
    "run": ("run", TOP, "-p", "day=2026-01-31"),
    "restart": ("restart", TOP),
    "resume": ("resume", TOP),
    "again": ("restart", TOP, "--again"),
}


def play(project, scenario, server_for):
    """Returns how often each fault landed and each refusal came. A failure tells the scenario and its course."""
    with workspace_for(project, scenario, server_for) as workspace:
        trial = LoadTrial(workspace, scenario)
        try:
            trial.play()
        except Exception as error:
            error.add_note("\n".join([pformat(scenario, width=110), *trial.story]))
            raise
        finally:
            project.end_processes()
            for process in processes_in(project.root):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    return trial.events


class LoadTrial:
    """A fault lands only once every part that is at work waits at a chosen row, so a seed always goes the same way."""

    def __init__(self, workspace, scenario):
        self.story = []
        self.events = Counter()
        self._workspace = workspace
        self._project = workspace.project
        self._scenario = scenario
        self._faults = list(scenario.faults)
        # The load as the chain file has it, and as the latest run has it. A resumed run keeps its own.
        self._load = self._running = scenario.load
        # The edits since the instance last began from nothing, each as the load before it and its remedy.
        self._edits = []
        self._was_key_refused = False
        self._hold_number = 0

    def play(self):
        self._define(self._load)
        self._start(_COMMANDS["run"])
        while True:
            if held := self._wait_for_hold():
                if not self._inject(self._faults.pop(0), held):
                    break
            elif self._exit_code() == 0:
                break
            else:
                self._answer_refusal()
        self._workspace.check_target(self._running)

    def _define(self, load):
        self._load = load
        self._workspace.define(load)

    def _spawn(self, command, **options):
        self.story.append(f"$ chainflow {' '.join(command)}")
        stage = SECRET if self._scenario.has_secret else "acceptance"
        environment = (
            os.environ
            | self._workspace.files.environment
            | {"STAGE": stage, "CHAINFLOW_DB": self._workspace.store.url}
        )
        return self._project.spawn(*command, env=environment, **options)

    def _start(self, command):
        if command[0] != "resume":
            self._running = self._load
        if "--again" in command:
            self._edits.clear()
            self._project.write("passed", "")
        self._hold_for_next_fault()
        with (self._project.root / "output").open("w") as output:
            self._driver = self._spawn(command, stdout=output, stderr=output)

    def _exit_code(self):
        code = self._driver.wait(PATIENCE_SECONDS)
        self.story += [self._project.read("output"), f"exit code {code}"]
        assert "Traceback" not in self._project.read("output")
        return code

    def _hold_for_next_fault(self):
        passed = set(map(int, self._project.read("passed").split()))
        to_come = [row["n"] for row in self._workspace.rows if row["n"] not in passed]
        shares = self._faults[0].at if self._faults and to_come else ()
        self._hold([to_come[int(share * len(to_come))] for share in shares])

    def _hold(self, rows):
        """Releases the rows that were held so far."""
        self._hold_number += 1
        order = self._project.write("hold.new", json.dumps({"number": self._hold_number, "rows": rows}))
        order.replace(self._project.root / "hold")

    def _wait_for_hold(self):
        """Returns the ids of the processes that are held, or nothing if the driver has ended."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while self._driver.poll() is None:
            assert time.monotonic() < give_up, f"the run hangs:\n{self._project.read('output')}"
            files = self._project.root.glob(f"held-{self._hold_number}-*")
            held = [int(file.name.rpartition("-")[2]) for file in files]
            if held and len(held) == self._parts_that_can_work():
                return held
            time.sleep(0.2 if held else 0.02)
        return []

    def _parts_that_can_work(self):
        if self._running.partition == "none" or self._scenario.max_parallel == 1:
            return 1
        run = self._project.json(
            "show", TOP, "--workspace", self._project.root, "--db", self._workspace.store.url
        )
        for name in ["nested"] * self._scenario.nesting:
            run = next(step for step in run["steps"] if step["step"] == name)["nested"]
        parts = next(step for step in run["steps"] if step["step"] == "load")["parts"]
        unfinished = [part for part in parts if part["state"] not in ("SUCCEEDED", "FAILED")]
        return min(len(unfinished), self._scenario.max_parallel)

    def _inject(self, fault, held):
        """Makes the fault happen and recovers from it. Returns False if the instance succeeded in spite of it."""
        self.story.append(f"{fault.kind}, after {len(self._project.read('passed').split())} rows")
        self.events[fault.kind] += 1
        match fault.kind:
            case "kill driver":
                self._driver.kill()
            case "kill step":
                for pid in held:
                    os.kill(pid, signal.SIGKILL)
            case "stop":
                stop = self._spawn(("stop", TOP))
                said = stop.communicate(timeout=PATIENCE_SECONDS)
                assert stop.returncode == 0, said
            case "drop connections":
                self._workspace.source.drop_connections()
                self._workspace.target.drop_connections()
            case "drop store":
                # The driver may not have connected again since the last drop.
                eventually(self._workspace.store.drop_connections)
        if not fault.recovery:
            self._hold_for_next_fault()
            return True
        if fault.kind == "kill step":
            self._hold([])
        if self._exit_code() == 0:
            return False
        eventually(lambda: not processes_in(self._project.root))
        self._recover(fault)
        return True

    def _recover(self, fault):
        if fault.edit:
            self._edit(fault.edited, fault.remedy)
        if fault.recovery == "again" and self._scenario.writer == "insert":
            self._workspace.empty_target()
        self._start(_COMMANDS[fault.recovery])

    def _edit(self, load, remedy):
        before = self._load
        self._define(replace(load, is_keyed_by_n=True) if self._was_key_refused else load)
        # A new `size` or `process` is no reason to refuse a restart.
        if replace(self._load, size=before.size, has_process=before.has_process) != before:
            self._edits.append((before, remedy))
        self.story.append(f"edit to {self._load}")

    def _answer_refusal(self):
        """A run may fail only because of a fault, an edit or a key that cannot be read in order."""
        said = self._project.read("output")
        if "cannot read by the key" in said:
            assert self._has_a_doubtful_key(), "a key was refused that reads in order"
            self.events["refused key"] += 1
            self._was_key_refused = True
            self._edit(self._load, "start over")
            self._start(_COMMANDS["restart"])
            return
        if outermost := re.search(r"is nested in run .* chainflow (restart .*)", said):
            assert "--again" in outermost[1], "the advice to start over led to a plain restart"
            self._start(outermost[1].split())
            return
        assert self._edits, "it failed or was refused, though no edit called for that"
        advice = re.search(r"chainflow (restart \S+ --again)", said)
        assert advice, "it failed, and did not say how to go on"
        self.events["refused restart"] += 1
        before, remedy = self._edits.pop()
        if remedy == "undo":
            self.story.append("undo the edit")
            self._define(before)
            self._start(_COMMANDS["restart"])
            return
        if re.search("remove|delete|empty", said, re.IGNORECASE):
            self.story.append("empty the target")
            self._workspace.empty_target()
        self._start(advice[1].replace("RUN", TOP).split())

    def _has_a_doubtful_key(self):
        scenario, load = self._scenario, self._running
        doubtful = {"float", *["enum"] * (scenario.source == "mariadb")}
        return (
            load.reader in SQL_READERS
            and not load.is_keyed_by_n
            and doubtful.intersection(KEYS[scenario.key])
        )
