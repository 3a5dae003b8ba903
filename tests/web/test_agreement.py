"""Runs, jobs and chains are walked through every state, and every surface must say the same of them."""

from contextlib import closing
from datetime import timedelta

import pytest

from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from tests.needs.workspaces import write_chain
from tests.project import GATE
from tests.web.site import words
from tests.web.surfaces import Surfaces, assert_all_say

# Steps that need no process.
SUCCEEDS, FAILS = "{run: 'true', skip: true}", "{run: 'echo {{ 1 // 0 }}'}"
DAY = "-p", "day=2020-03-01"


def schedule_at(project, now):
    """Have a scheduler do what is due at that time, and stop."""
    with (
        Store.open(project.folder.store) as store,
        closing(Scheduler(store, project.folder, 4, now)) as scheduler,
    ):
        for _ in range(4):
            scheduler.tick(now)


class Walk:
    """One workspace, of which each stage changes a little and asks every surface."""

    def __init__(self, site):
        self.site, self.project = site, site.project
        # The jobs fire half a day from now, so that no firing comes while the test runs.
        self.now = utc_now()
        self.firing = self.now + timedelta(hours=12)
        self.time = f"{self.firing:%H}:00"
        self.settings = f"timezone: UTC\ncalendars: {{each_night: 'FREQ=DAILY;BYHOUR={self.firing.hour};BYMINUTE=0;BYSECOND=0'}}"
        self.attention = [("NO_SCHEDULER", "No scheduler is running")]

    def run(self, chain, *options, code=0):
        return self.project.json("run", chain, *DAY, *options, code=code)["run"]

    def look(self):
        seen = Surfaces(self.site)
        said = seen.attention()
        assert_all_say(said["api"], said)
        assert sorted(said["api"]) == sorted(self.attention)
        assert_all_say(len(self.attention), seen.attention_count())
        return seen

    def three_nights_with_no_scheduler(self):
        project = self.project
        project.write("chainflow.yaml", self.settings)
        write_chain(project, "nightly", job="schedule: each_night")
        write_chain(project, "twice", job="schedule: each_night, max_runs: 2")
        write_chain(project, "off", "enabled: false", job="schedule: each_night")
        schedule_at(project, self.now - timedelta(days=3))
        self.attention += [("BLOCKED", "The job off_job")]

        seen = self.look()
        nights = [str((self.firing - timedelta(days=days)).date()) for days in (1, 2, 3)]
        assert_all_say(nights, seen.missed("nightly_job"))
        for job, state, firings in (
            ("nightly", "SCHEDULED", 8),
            ("twice", "SCHEDULED", 2),
            ("off", "BLOCKED", 0),
        ):
            assert_all_say(state, seen.job_state(f"{job}_job"))
            assert_all_say([self.time] * firings, seen.coming(f"{job}_job"))
            assert_all_say(firings > 0, seen.will_fire(f"{job}_job"))
        spelled = seen.text("next", "nightly_job").splitlines()[1].strip()
        assert spelled.replace(":", " :", 1) in words(seen.page("/jobs/nightly_job"))

    def runs_in_every_state(self):
        project = self.project
        write_chain(project, "fails", step=FAILS)
        write_chain(project, "outer", step="{chain: middle}")
        write_chain(project, "middle", step="{chain: inner}")
        write_chain(project, "inner", step=FAILS)
        project.chain(
            f"on_stall: wait\nsteps: {{s: {FAILS}}}\nrules: ['TRUE -> START s', 's SUCCEEDED -> END']",
            "stalls",
        )
        write_chain(project, "late", "deadline: {within: 1ms}")
        write_chain(project, "feed", "dates: FREQ=DAILY")
        write_chain(project, "uses", "needs: [feed]")
        write_chain(project, "waits", "needs: [feed]")
        write_chain(project, "stopped")
        write_chain(project, "queued")
        write_chain(project, "busy", job="trigger: {event: never}", step=f"{{shell: '{GATE}'}}")

        self.failed, nested = self.run("fails", code=1), self.run("outer", code=1)
        stalled, late = project.json("run", "stalls", code=3)["run"], self.run("late", "--detach")
        project.cli("resume", late)
        self.run("feed")
        stale = self.run("uses")
        self.run("feed", "--again")
        waiting = project.json("run", "waits", "-p", "day=2020-03-02", "--detach")["run"]
        stopped, queued = self.run("stopped", "--detach"), self.run("queued", "--detach")
        project.cli("stop", stopped)
        self.driver, self.running = project.spawn("run", "busy_job", *DAY), queued + 1
        project.pid_of("s")
        self.attention += [
            ("FAILED", f"Run {self.failed} of fails for day=2020-03-01"),
            ("FAILED", f"Run {nested} of outer for day=2020-03-01"),
            ("CHAIN_STALLED", f"Run {stalled} of stalls"),
            ("MET_LATE", f"The deadline of run {late} of late"),
            ("STALE", "1 instance of uses"),
            ("STOPPED", f"Run {stopped} of stopped for day=2020-03-01"),
            ("QUEUED", f"Run {queued} of queued"),
        ]

        seen = self.look()
        for state, runs in {
            "FAILED": [self.failed, nested, nested + 2],
            "CHAIN_STALLED": [stalled],
            "SUCCEEDED": [late, stale],
            "QUEUED": [waiting, queued],
            "STOPPED": [stopped],
            "RUNNING": [self.running],
        }.items():
            for run in runs:
                assert_all_say(state, seen.run_state(run))
        for run, path in ((self.failed, "s"), (nested, "s.s.s"), (stalled, "s")):
            assert_all_say(path, seen.blame(run))
        for run in (late, stale):
            assert_all_say(run == late, seen.flag(run, "late"))
            assert_all_say(run == stale, seen.flag(run, "stale"))
        assert_all_say(("RUNNING", True), seen.step_state(self.running, "s"))
        assert_all_say("RUNNING", seen.job_state("busy_job"))
        assert_all_say("stalls", seen.verdict("stalls"))
        assert "STALLS ON PURPOSE" in seen.page("/chains/stalls")
        assert "Counterexample" not in seen.page("/chains/stalls")

    def a_kill_and_a_restart(self):
        self.driver.kill()
        self.driver.wait()
        write_chain(self.project, "fails")
        restarted = self.project.json("restart", self.failed)["run"]
        self.attention.remove(("FAILED", f"Run {self.failed} of fails for day=2020-03-01"))
        self.attention += [("DEAD", f"Run {self.running} of busy")]

        seen = self.look()
        assert_all_say("DEAD", seen.run_state(self.running))
        assert_all_say(("DEAD", False), seen.step_state(self.running, "s"))
        assert_all_say("DEAD", seen.job_state("busy_job"))
        assert f"DEAD: run {self.running}." in self.project.cli("view", "jobs").stderr
        assert_all_say("SUCCEEDED", seen.run_state(restarted))
        assert f"Followed by run {restarted} ✓ SUCCEEDED" in words(seen.page(f"/runs/{self.failed}"))

    def bad_edits(self):
        project = self.project
        project.chain("steps: {s: {rnu: x}}", "nightly")
        refused = (
            project.read("chains/twice.yaml")
            .replace("each_night", "'* * * * *'")
            .replace("COMPLETED", "SUCCEEDED")
        )
        project.chain(refused.replace(SUCCEEDS, FAILS), "twice")
        project.write("chainflow.yaml", self.settings + "\ntimezoen: UTC")
        self.attention += [
            ("INVALID", "The chain nightly"),
            ("STALLS", "The chain twice"),
            ("INVALID", "chainflow.yaml"),
        ]

        seen = self.look()
        for chain, verdict, firings in (
            ("nightly", "invalid", 8),
            ("twice", "stalls", 2),
            ("off", "proved", 0),
        ):
            assert_all_say(verdict, seen.verdict(chain))
            assert_all_say([self.time] * firings, seen.coming(f"{chain}_job"))
            assert "timezoen" in seen.page(f"/chains/{chain}")
            assert ("goes by its last good version" in seen.page(f"/jobs/{chain}_job")) == bool(firings)


def test_every_surface_agrees_in_every_state(site, monkeypatch):
    walk = Walk(site)
    walk.three_nights_with_no_scheduler()
    walk.runs_in_every_state()
    walk.a_kill_and_a_restart()
    walk.bad_edits()

    # A list that goes by the stored state is caught.
    monkeypatch.setattr("chainflow.api.catalog._mark_dead_runs", lambda *_: None)
    with pytest.raises(AssertionError, match="RUNNING"):
        assert_all_say("DEAD", Surfaces(site).job_state("busy_job"))
