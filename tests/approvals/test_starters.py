"""Whoever sets an instance going, in whatever way, cannot approve it."""

import pytest

from chainflow.protocols.errors import Forbidden
from tests.approvals.test_ways_round import DATED

NO_WORK = "steps: {s: {run: 'true', skip: true}}\nrules: ['TRUE -> START s', 's COMPLETED -> END']"


def assert_barred(office, name, run=1):
    office.until(lambda: office.step("check", run) and office.step("check", run).state == "RUNNING")
    with pytest.raises(Forbidden, match="has started or restarted"):
        office.approve(name, run=run)


def test_by_sending_the_event_that_triggers_its_job(office):
    office.edit("steps:", "jobs: {on_order: {trigger: {event: order}}}\nsteps:")
    office.cli("first", "event", "order")
    assert_barred(office, "first")


@pytest.mark.slow
def test_by_a_correction_that_reaches_it(office, project):
    project.chain(f"{DATED}}}\n{NO_WORK}", "feed")
    office.edit("params: {", f"needs: [feed]\n{DATED}")
    office.cli("oncall", "run", "feed", "-p", "day=2026-01-05")
    office.start("-p", "day=2026-01-05", run=2)
    office.approve("first", "second", run=2)
    assert office.ends(2) == 0
    office.cli("third", "restart", 1, "--again", "--downstream", "--detach")
    assert_barred(office, "third", run=4)


def test_by_waiving_its_need(office, project):
    project.chain(f"{DATED}}}\n{NO_WORK}", "feed")
    office.edit("params: {", f"needs: [feed]\n{DATED}")
    office.cli("oncall", "run", "c", "--detach")
    office.cli("third", "alter", 1, "--waive", "feed", "--reason", "it is late")
    assert_barred(office, "third")


def test_by_resuming_it_before_it_asks_but_not_while_it_waits(office, project):
    office.edit("total: {", "total: {pause_before: true, ")
    office.cli("oncall", "run", "c", code=3)
    office.cli("third", "resume", 1, "--detach")
    assert_barred(office, "third")
    office.go_home()
    project.sql("UPDATE runs SET driver_id = NULL")
    office.cli("first", "resume", 1, "--detach")
    assert office.approve("first").approval.approved_by == ["first"]


def test_a_purge_forgets_nobody(office, project):
    office.edit(", identifying: false", "")
    office.start()
    office.stop()
    office.cli("oncall", "abandon", 1)
    project.sql("UPDATE runs SET ended_at = '2020-01-01 00:00:00.000000'")
    office.cli("oncall", "db", "purge", "--older-than", "1d")
    assert project.sql("SELECT count(*) FROM runs") == [(0,)]
    office.cli("third", "run", "c", "--again", "--detach")
    assert_barred(office, "maker", run=2)
