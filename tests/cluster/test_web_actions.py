"""The pages' actions in a browser, on PostgreSQL, with a scheduler and a worker on other machines."""

import pytest

from tests.browser import press, shows
from tests.web.actions.browsing import flaky_chain, start_retry_and_approve, two_operators

NIGHTLY = """
    params: {day: {type: date, default: "{{ planned.date() }}"}}
    steps: {s: {shell: 'echo "$DAY" >> "$GATES/days"', env: {DAY: "{{ day }}"}}}
    rules: ["TRUE -> START s", "s COMPLETED -> END s.ERROR_CODE"]
    jobs: {nightly: {schedule: "0 2 * * *", enabled: false}}
"""


@pytest.mark.slow
def test_two_operators_act_on_a_cluster(browser, cluster):
    cluster.write("chains/flaky.yaml", flaky_chain(cluster.gates.root))
    cluster.write("chains/load.yaml", NIGHTLY)
    cluster.ensure_running(schedulers=1, workers=1)
    with two_operators(browser, cluster.client) as (home, first, second):
        start_retry_and_approve(home, first, second, cluster.gates)

        for page in (first, second):
            page.goto(f"{home}chains/load/backfill?from=2020-03-01&to=2020-03-02&again=on")
        press(first, "Start the backfill")
        shows(first.locator("main"), "Queued 2 runs. They are handed to the scheduler.")
        assert [cluster.ended(run)["state"] for run in (2, 3)] == ["SUCCEEDED"] * 2
        press(second, "Start the backfill")
        shows(second.locator("main"), "the plan has changed since you saw it")
    assert cluster.gates.read("days").split() == ["2020-03-01", "2020-03-02"]
    assert cluster.sql("SELECT count(*) FROM runs") == [(3,)]
