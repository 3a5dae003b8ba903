"""The wall clock of a real scheduler is set back and then forward, while all that counts time is under way."""

from contextlib import closing
from datetime import timedelta

import pytest

from tests.notify.receivers import Webhook
from tests.project import GATE, eventually, is_gone, states

LONG = f"""
    steps:
      work: {{shell: '{GATE}', once: true, timeout: 1h}}
      event: {{wait: {{event: late}}, timeout: 1h}}
      retry: {{run: 'false', retries: 1, retry_delay: 1h}}
      delay: {{run: 'true'}}
      tell: {{notify: {{to: ops, title: early}}}}
    rules: |
      TRUE -> START work, event, retry, tell
      TRUE -> AFTER 01:00:00 START delay
      OTHERWISE -> END 1
"""
SHORT = """
    steps:
      event: {wait: {event: soon}}
      file: {wait: {file: arrived, steady: 0.2s, poll: 0.1s}}
      retry: {shell: 'test $CHAINFLOW_ATTEMPT = 2', retries: 1, retry_delay: 2s}
      timeout: {wait: {event: never}, timeout: 2s}
      delay: {run: 'true'}
    rules: |
      TRUE -> START event, file, retry, timeout
      TRUE -> AFTER 00:00:02 START delay
      ALL(event, file, retry, delay) SUCCEEDED AND timeout FAILED -> END
      OTHERWISE -> END 1
"""
FLAKY = """
    steps: {s: {shell: 'test -e failed || ! touch failed'}}
    rules: [TRUE -> START s, s COMPLETED -> END s.ERROR_CODE]
    jobs: {flaky_job: {trigger: {event: flake}, restarts: 1, restart_delay: 2s}}
"""
PATIENT = """
    steps: {s: {run: 'false'}}
    rules: [TRUE -> START s, s COMPLETED -> END s.ERROR_CODE]
    jobs: {patient_job: {trigger: {event: fail}, restarts: 1, restart_delay: 1h}}
"""
PROMPT = """
    steps: {s: {notify: {to: ops, title: prompt}}}
    rules: [TRUE -> START s, s COMPLETED -> END]
    jobs: {on_event: {trigger: {event: ping}}, follower: {trigger: {job: on_event}}}
"""
# Less than the shortest step back, so that whatever waits that step out fails the test.
PATIENCE = 25


@pytest.mark.parametrize(
    ("store", "back"),
    [
        ("sqlite", timedelta(minutes=10)),
        ("postgresql", timedelta(seconds=30)),
    ],
)
@pytest.mark.slow
def test_a_step_of_the_clock_has_no_effect(project, fake_clock, daemons_on, store, back):
    for name, text in {
        "long": LONG,
        "short": SHORT,
        "flaky": FLAKY,
        "patient": PATIENT,
        "prompt": PROMPT,
    }.items():
        project.chain(text, name)
    with closing(Webhook().come_up()) as webhook:
        project.write("chainflow.yaml", f"channels: {{ops: '{webhook.url}'}}")
        webhook.answer = lambda _: 500
        daemons = daemons_on(store, fake_clock.environment() | {"no_proxy": "*"})
        project.cli("run", "long", "--detach")
        scheduler = daemons.scheduler()
        step = project.pid_of("work")
        eventually(lambda: daemons.column("SELECT 1 FROM outbox WHERE error IS NOT NULL"), 60)
        project.cli("run", "short", "--detach")
        daemons.send("flake")
        eventually(lambda: "FAILED" in daemons.states("flaky"))

        fake_clock.set(-back)
        webhook.answer = lambda _: 200
        project.write("arrived", "")
        for event in ("soon", "ping", "fail"):
            daemons.send(event)
        expected = {"short": ["SUCCEEDED"], "flaky": ["FAILED", "SUCCEEDED"], "prompt": ["SUCCEEDED"] * 2}
        delivered = "SELECT title FROM outbox WHERE outcome = 'delivered' ORDER BY 1"
        eventually(
            lambda: (
                {chain: daemons.states(chain) for chain in expected} == expected
                and daemons.column(delivered) == ["early", "prompt", "prompt"]
            ),
            PATIENCE,
        )

        eventually(lambda: daemons.column("SELECT 1 FROM jobs WHERE restart_at IS NOT NULL"))
        fake_clock.set(timedelta(days=2))
        daemons.send("ping")
        eventually(lambda: daemons.states("prompt") == ["SUCCEEDED"] * 4)
        assert daemons.states("patient") == ["FAILED"]
        waiting = {"work": "RUNNING", "event": "RUNNING", "retry": "RETRY SCHEDULED", "delay": "SCHEDULED"}
        assert states(project.json("show", 1)) == waiting | {"tell": "SUCCEEDED"}
        assert not is_gone(step)

        fake_clock.set(-back)
        assert project.json("stop", 1)["state"] == "STOPPED"
    assert daemons.column("SELECT 1 FROM log WHERE operation = 'RECOVER'") == []
    assert "Traceback" not in daemons.said(scheduler)
