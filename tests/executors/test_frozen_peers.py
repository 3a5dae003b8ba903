"""The lease, the timeout and a stop hold whichever process is frozen, and however large the messages are."""

import os
import signal
import sys
from datetime import timedelta

import psutil
import pytest

from chainflow.executors import supervisor_pool
from chainflow.executors.messages import Lease
from chainflow.protocols.attempts import DriverReply, LeaseExpired, OutputRequest
from chainflow.protocols.states import TIMED_OUT, StepState
from tests.project import GATE, eventually, is_gone

pytestmark = pytest.mark.cold_steps

LARGE = "x" * 3_000_000
WORK = """
    import os, signal, threading, time
    from chainflow.protocols.attempts import ProgressUpdate

    def begin():
        open("s.pid", "w").write(str(os.getpid()))

    def chatter(context):
        for done in range(200):
            context._link.tell(ProgressUpdate(progress=(done, 200), run_context={f"k{done % 9}": "x" * 8000}))
        begin()
        time.sleep(300)

    def freeze_halfway_through_a_message(context):
        os.write(context._link._supervisor._end.fileno(), (10**6).to_bytes(8, "little") + b"half")
        begin()
        os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(300)

    def ask(context):
        begin()
        return len(context.output_of("other"))

    def pid():
        return os.getpid()

    def large():
        begin()
        return "x" * 3_000_000
"""


@pytest.fixture(autouse=True)
def work(project):
    project.write("work.py", WORK)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(supervisor_pool, "CHECK_SECONDS", 0.05)


def supervisor_of(pid):
    return psutil.Process(pid).parent()


@pytest.mark.parametrize("limit", ["lease", "stop"])
def test_a_step_is_ended_while_its_driver_reads_none_of_its_progress(project, owner, limit):
    key = owner.start(python="work:chatter")
    pid = project.pid_of("s")
    if limit == "lease":
        owner.pool.send(key, Lease.of(timedelta(seconds=0.1)))
    else:
        owner.pool.stop(key)
    eventually(lambda: is_gone(pid))
    outcome = owner.outcome(key)
    assert (outcome.status.state, isinstance(outcome, LeaseExpired)) == (StepState.STOPPED, limit == "lease")
    *updates, _ = owner.messages(key)
    assert len(updates) < 100  # The rest were summed up, in the last.
    assert (updates[-1].progress, len(updates[-1].run_context)) == ((199, 200), 9)


def test_a_timeout_holds_while_half_a_message_has_come_from_the_driver(project, owner):
    key = owner.start(shell=GATE, timeout=0.5)
    owner.pool.send(key, DriverReply(LARGE))
    pid = project.pid_of("s")
    eventually(lambda: is_gone(pid))
    assert owner.outcome(key).status.error_code == TIMED_OUT


def test_a_stop_holds_while_half_a_message_has_come_from_the_host(project, owner):
    key = owner.start(python="work:freeze_halfway_through_a_message", stop_grace=0.1)
    project.pid_of("s")
    owner.pool.stop(key)
    assert owner.outcome(key).status.state is StepState.STOPPED


def test_a_kill_holds_while_a_frozen_host_takes_no_reply(project, owner):
    key = owner.start(python="work:ask")
    owner.listen_until(lambda: owner.messages(key) == [OutputRequest("other")])
    os.kill(pid := project.pid_of("s"), signal.SIGSTOP)
    owner.pool.send(key, DriverReply(LARGE))
    owner.pool.kill(key)
    assert owner.outcome(key).status.state is StepState.STOPPED
    assert is_gone(pid)


def test_a_large_result_waits_for_its_driver_past_the_timeout(project, owner, impatient):
    owner.outcome(owner.start("warm", python="work:pid"))
    key = owner.start(python="work:large", output_limit=None, timeout=0.5, stop_grace=0)
    project.pid_of("s")
    overdue = Lease.of(timedelta(seconds=0.6))
    eventually(lambda: Lease.of(timedelta()) > overdue)
    assert owner.outcome(key).output == LARGE


def test_a_stopped_supervisor_holds_up_nobody_and_is_made_to_go_on(owner, impatient):
    host = owner.outcome(owner.start("first", python="work:pid")).output
    (supervisor := supervisor_of(host)).suspend()
    eventually(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    key = owner.start(python="work:pid", partition=LARGE)
    assert supervisor.status() == psutil.STATUS_STOPPED
    assert owner.outcome(key).output == host


@pytest.mark.parametrize("limit", ["timeout", "stop", "close"])
def test_the_driver_ends_the_step_of_a_supervisor_that_hangs_on_its_log(project, owner, impatient, limit):
    os.mkfifo("s.log")  # Opening it waits for a reader.
    key = owner.start(shell=f"echo hello; {GATE}", timeout=0.3 if limit == "timeout" else None, stop_grace=0)
    pid = project.pid_of("s")
    if limit == "close":
        owner.pool.close()
    elif limit == "stop":
        owner.pool.stop(key)
        assert owner.outcome(key).status.state is StepState.STOPPED
    else:
        assert owner.outcome(key).status.error_code == TIMED_OUT
    assert is_gone(pid)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can do it")
def test_the_lease_holds_while_both_the_driver_and_the_supervisor_are_frozen(project, owner):
    owner.outcome(owner.start("warm", shell="true"))
    key = owner.start(shell=GATE, lease=Lease.of(timedelta(seconds=1)))
    supervisor_of(pid := project.pid_of("s")).suspend()
    eventually(lambda: is_gone(pid))
    assert isinstance(owner.outcome(key), LeaseExpired)
