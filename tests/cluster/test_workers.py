"""What steps can do on this machine, they can do on a worker with which no disk is shared."""

import json
import signal
from base64 import b64decode

import pytest

from tests.cluster.deployment import GATE
from tests.project import eventually, is_gone, states, step

TALKING = """
    import os, pathlib, time

    def first(context):
        context.run_context["region"] = "north"
        return {"rows": 7}

    def second(context):
        context.step_context["reached"] = context.output_of("first")["rows"]
        context.save()
        context.counters["read"] = 3
        context.progress(3, 7)
        while not pathlib.Path(os.environ["GATES"], "go").exists():
            time.sleep(0.05)
        context.exit_status = "NO_DATA"
        return [context.run_context["region"], os.environ["ROWS"], context.params["day"].isoformat()]

    def compare(context):
        got = context.output_of("first")["rows"], context.run_context["region"], os.environ["ROWS"]
        return [text == os.environ["TOKEN"] for text in got]
"""
KEYS = {"shell": 'echo "$CHAINFLOW_IDEMPOTENCY_KEY" >> "$GATES/keys"; exit 3'}


@pytest.fixture(autouse=True)
def one_worker(cluster):
    cluster.write("talking.py", TALKING)
    cluster.ensure_running(schedulers=0, workers=1, TOKEN="hush-on-the-worker")


def start_run(cluster, *arguments):
    """Start a foreground run on a machine of its own. Return the machine, and the number that the run will get."""
    ((number,),) = cluster.sql("SELECT coalesce(max(id), 0) + 1 FROM runs")
    return cluster.start("run", "c", *arguments), number


def remote_steps(cluster, condition="true"):
    return [name for (name,) in cluster.sql(f"SELECT step_name FROM placements WHERE {condition}")]


@pytest.mark.slow
def test_a_worker_goes_by_the_runs_profile_and_vars(cluster):
    """The worker has no profile, and lacks the variable that the var reads."""
    cluster.client.chain("""
        steps:
          say: {shell: 'echo "$CHAINFLOW_PROFILE $REGION" > "$GATES/said"', env: {REGION: "{{ vars.region }}"}}
          ask: {sql: SELECT 1, connection: mart}
        rules: ['TRUE -> START say', 'say COMPLETED -> START ask', 'ask COMPLETED -> END ask.ERROR_CODE']
    """)
    driver = cluster.start("run", "c", "--profile", "prod", SALES_REGION="north")
    assert driver.process.wait(60) == 0, driver.log
    assert cluster.gates.read("said") == "prod north\n"


def test_outputs_contexts_and_progress_pass_between_machines(cluster):
    cluster.client.chain("""
        params: {day: {type: date, default: 2026-01-31, identifying: false}}
        steps:
          first: {python: "talking:first"}
          second: {python: "talking:second", env: {ROWS: "{{ steps.first.output.rows }}"}}
        rules: ['TRUE -> START first', 'first COMPLETED -> START second', 'second COMPLETED -> END']
    """)
    _, run = start_run(cluster)
    saved = f"SELECT context FROM run_steps WHERE run_id = {run} AND progress IS NOT NULL"
    assert eventually(lambda: cluster.sql(saved)) == [({"reached": 7},)]
    second = step(cluster.client.json("show", run), "second")
    assert (second["progress"]["done"], second["counters"]["read"]) == (3, 3)
    assert second["note"].startswith(f"on worker {cluster.alive('worker')[0].pid}@")
    cluster.open_gates()
    second = step(cluster.ended(run), "second")
    assert (second["output"], second["exit_status"]) == (["north", "7", "2026-01-31"], "NO_DATA")


def test_a_log_is_followed_from_another_machine_and_a_stop_reaches_the_step(cluster):
    cluster.client.one_step({"shell": f"echo begun; trap 'echo tidied; exit 143' TERM; {GATE}"})
    _, run = start_run(cluster)
    pid = cluster.gates.pid_of("s")
    follower = cluster.client.spawn("logs", run, "s", "--follow")
    assert follower.stdout.readline() == "begun\n"
    assert states(cluster.client.json("stop", run)) == {"s": "STOPPED"}
    assert is_gone(pid)
    assert follower.communicate()[0].endswith("tidied\n")


def test_a_large_log_arrives_whole_before_the_result(cluster):
    cluster.client.one_step({"run": "seq 500000"})
    run = cluster.client.json("run", "c")["run"]
    assert cluster.client.cli("logs", run, "s").stdout.split() == [str(n) for n in range(1, 500_001)]
    assert cluster.client.cli("logs", run, "s", "--tail", 2).stdout.split() == ["499999", "500000"]
    assert not cluster.client.folder.logs.exists()


def test_a_timeout_is_kept_by_the_worker(cluster):
    cluster.client.one_step({"run": "sleep 60", "timeout": "200ms"})
    assert cluster.client.json("run", "c", code=1)["error_code"] == 124


def test_secrets_come_from_the_worker_and_are_masked_there(cluster):
    script = 'echo "$T $CHAINFLOW_DB $CHAINFLOW_BROKER"; echo "t=$T" > "$CHAINFLOW_OUTPUT"; test "$T"'
    cluster.client.one_step({"shell": script, "env": {"T": "${TOKEN}"}})
    report = cluster.client.json("run", "c")
    assert step(report, "s")["output"] == {"t": "***"}
    assert cluster.client.cli("logs", report["run"], "s").stdout.splitlines()[0].count("***") == 3

    cluster.client.one_step({"shell": "true", "env": {"T": "${UNSET_THERE}"}})
    error = step(cluster.client.json("run", "c", code=1), "s")["error"]
    assert error.startswith("on worker ")
    assert "UNSET_THERE is not set" in error


def test_a_nested_step_keeps_its_idempotency_key_through_a_restart_on_either_executor(cluster, monkeypatch):
    cluster.client.one_step(KEYS).rename(cluster.client.root / "chains/inner.yaml")
    cluster.client.one_step({"chain": "inner"})
    run = cluster.client.json("run", "c", code=1)["run"]
    monkeypatch.setenv("CHAINFLOW_EXECUTOR", "local")
    cluster.client.cli("restart", run, code=1)
    there, here = cluster.gates.read("keys").split()
    assert there == here


@pytest.mark.slow
def test_a_queue_with_no_worker_is_reported_and_holds_up_no_other(cluster):
    cluster.client.chain("""
        steps:
          pay: {shell: 'echo paid >> "$GATES/ledger"', queue: bank, once: true}
          other: {run: "true"}
        rules: ['TRUE -> START pay, other', 'ALL(pay, other) COMPLETED -> END']
    """)
    driver, run = start_run(cluster)
    eventually(lambda: "the queue bank has no worker" in driver.log)
    assert (
        step(cluster.client.json("show", run), "pay")["note"]
        == "waits in the queue bank, which has no worker"
    )
    (message,) = cluster.redis.client.lrange("chainflow:bank", 0, -1)
    ((attempt,),) = cluster.sql("SELECT id FROM placements WHERE queue = 'bank'")
    assert json.loads(b64decode(json.loads(message)["body"]))[:2] == [[attempt], {}]
    eventually(lambda: remote_steps(cluster) == ["pay"])

    status = cluster.client.json("status")
    assert [(w["pid"], w["queues"]) for w in status["workers"]] == [
        (cluster.alive("worker")[0].pid, ["default"])
    ]
    assert [(q["queue"], q["workers"], q["waiting"]) for q in status["queues"]] == [
        ("bank", 0, 1),
        ("default", 1, 0),
    ]
    assert "the queue bank has no worker, and holds 1 step" in cluster.client.cli("status").stdout

    # It never began, so `once` has nothing against a restart, and its stale message comes to nothing.
    assert states(cluster.client.json("stop", run)) == {"pay": "STOPPED", "other": "SUCCEEDED"}
    bank = cluster.start("worker", "--queue", "bank")
    assert cluster.client.json("restart", run)["state"] == "SUCCEEDED"
    assert cluster.gates.read("ledger") == "paid\n"
    bank.process.terminate()
    assert bank.process.wait() == 0


@pytest.mark.slow
def test_a_step_outlives_its_driver_and_keeps_its_place_in_a_pool(cluster):
    cluster.client.one_step(
        {"shell": f'echo paid >> "$GATES/ledger"; {GATE}', "once": True, "pool": "single"}
    )
    driver, run = start_run(cluster)
    pid = cluster.gates.pid_of("s")
    driver.kill()
    assert f"had handed s to the workers. To go on with it: chainflow resume {run}" in (
        cluster.client.cli("restart", run, code=4).stderr
    )
    cluster.client.one_step({"run": "true", "pool": "single"})
    _, rival = start_run(cluster)
    eventually(lambda: cluster.sql(f"SELECT 1 FROM run_steps WHERE run_id = {rival}"))
    assert states(cluster.client.json("show", rival)) == {"s": "SCHEDULED"}
    assert not is_gone(pid)

    cluster.open_gates()
    eventually(lambda: remote_steps(cluster, "report->>'outcome' IS NOT NULL"))
    assert cluster.client.json("resume", run)["state"] == "SUCCEEDED"
    assert cluster.gates.read("ledger") == "paid\n"
    assert cluster.ended(rival)["state"] == "SUCCEEDED"


def test_stopping_a_run_with_no_driver_kills_its_step_on_the_worker(cluster):
    cluster.client.one_step({"shell": GATE})
    driver, run = start_run(cluster)
    pid = cluster.gates.pid_of("s")
    driver.kill()
    assert cluster.client.json("stop", run)["state"] == "STOPPED"
    eventually(lambda: is_gone(pid))


def test_a_signal_lets_a_workers_step_go_on_and_a_second_cuts_it_off_for_good_if_it_is_once(cluster):
    cluster.client.one_step({"shell": GATE, "once": True})
    _, run = start_run(cluster)
    pid, (worker,) = cluster.gates.pid_of("s"), cluster.alive("worker")
    worker.process.send_signal(signal.SIGTERM)
    eventually(lambda: "waiting for 1 step to end" in worker.log)
    assert not is_gone(pid)
    worker.process.send_signal(signal.SIGTERM)
    assert worker.process.wait() == 0
    assert (cluster.ended(run)["error_code"], cluster.attempts(run)) == (1013, {"s": ["STOPPED"]})
    assert "--redo" in cluster.client.cli("restart", run, code=4).stderr


@pytest.mark.slow
def test_a_value_with_a_secret_that_only_workers_have_passes_between_them(cluster):
    cluster.client.chain("""
        steps:
          first:
            shell: printf 'rows=%s\\nexit_status=%s\\nrun_context.region=%s\\n' $T $T $T > $CHAINFLOW_OUTPUT
            env: {T: "${TOKEN}"}
          second: {python: "talking:compare", env: {ROWS: "{{ steps.first.output.rows }}"}}
        rules: |
          TRUE -> START first
          first EXIT_STATUS = 'HUSH-ON-THE-WORKER' -> START second
          second COMPLETED -> END second.ERROR_CODE
    """)
    report = cluster.client.json("run", "c")
    assert (step(report, "first")["exit_status"], step(report, "second")["output"]) == ("***", [True] * 3)
    assert cluster.sql("SELECT name FROM run_steps s WHERE strpos(s::text, 'hush') > 0") == []


@pytest.mark.slow
def test_the_lease_holds_when_a_worker_is_frozen_under_a_step_that_reports_a_large_context(cluster):
    report = 'printf "step_context.big=%060000d\\nrun_context.big=%060000d\\n" $((n += 1)) 0 > "$GATES/new"'
    publish = 'cat "$GATES/new" > "$CHAINFLOW_OUTPUT"'
    cluster.client.one_step({"shell": f"while sleep 0.2; do {report}; {publish}; done & {GATE}"})
    _, run = start_run(cluster)
    pid = cluster.gates.pid_of("s")
    with cluster.alive("worker")[0].frozen():
        assert cluster.ended(run)["state"] == "FAILED"
        eventually(lambda: is_gone(pid), 5)
    eventually(lambda: "is no longer this worker's" in cluster.alive("worker")[0].log)
