"""The pages in a browser, on PostgreSQL, with a scheduler and a worker that share no disk with the server."""

import pytest

from tests.browser import press, shows
from tests.cluster.deployment import query
from tests.project import eventually
from tests.web.actions.browsing import flaky_chain, start_retry_and_approve, two_operators
from tests.web.live_log import CHATTY, read_while_it_grows
from tests.web.nested_rejects import find_and_download, write_nested_loads

NIGHTLY = """
    params: {day: {type: date, default: "{{ planned.date() }}"}}
    steps: {s: {shell: 'echo "$DAY" >> "$GATES/days"', env: {DAY: "{{ day }}"}}}
    rules: ["TRUE -> START s", "s COMPLETED -> END s.ERROR_CODE"]
    jobs: {nightly: {schedule: "0 2 * * *", enabled: false}}
"""


def test_rejects_logs_and_the_actions_of_two_operators(browser, cluster):
    query(cluster.warehouse, "CREATE TABLE sales (n int, m int)")
    write_nested_loads(cluster.write, "{table: sales, connection: dwh}")
    cluster.write("chains/chatty.yaml", CHATTY)
    cluster.write("chains/flaky.yaml", flaky_chain(cluster.gates.root))
    cluster.ensure_running(schedulers=1, workers=1)
    loads = cluster.detach("c")
    with two_operators(browser, cluster.client) as (home, first, second):
        assert cluster.ended(loads)["state"] == "FAILED"
        find_and_download(first, loads)

        first.goto(f"{home}runs/{cluster.detach('chatty')}/steps/s")
        read_while_it_grows(first, cluster.open_gates)

        start_retry_and_approve(home, first, second, cluster.gates)
    assert cluster.sql("SELECT count(*) FROM runs WHERE chain_name = 'flaky'") == [(1,)]


@pytest.mark.slow
def test_of_two_backfills_the_second_is_refused(browser, cluster):
    cluster.write("chains/load.yaml", NIGHTLY)
    cluster.ensure_running(schedulers=1, workers=1)
    opened = "SELECT id FROM runs WHERE chain_name = 'load'"
    with two_operators(browser, cluster.client) as (home, first, second):
        for page in (first, second):
            page.goto(f"{home}chains/load/backfill?from=2020-03-01&to=2020-03-02&again=on")
        press(first, "Start the backfill")
        shows(first.locator("main"), "Queued 2 runs. They are handed to the scheduler.")
        assert [cluster.ended(run)["state"] for (run,) in cluster.sql(opened)] == ["SUCCEEDED"] * 2
        press(second, "Start the backfill")
        shows(second.locator("main"), "the plan has changed since you saw it")
    assert cluster.gates.read("days").split() == ["2020-03-01", "2020-03-02"]
    assert len(cluster.sql(opened)) == 2


@pytest.mark.slow
def test_a_step_on_a_worker_is_followed_after_its_driver_has_died(browser, cluster):
    cluster.write("chains/chatty.yaml", CHATTY)
    for scheduler in cluster.alive("scheduler"):
        scheduler.kill()
    cluster.ensure_running(schedulers=0, workers=1)
    driver = cluster.start("run", "chatty")
    with two_operators(browser, cluster.client) as (home, page, _):
        eventually(lambda: page.goto(f"{home}runs/chatty/steps/s").ok and "RUNNING" in page.title())
        shows(page.locator("#log"), "1000")
        driver.kill()
        report = cluster.client.json("show", "chatty")
        assert (report["state"], report["steps"][0].get("dead")) == ("DEAD", None)
        page.reload()
        shows(page.locator("#state"), "RUNNING")
        cluster.start("resume", report["run"])
        read_while_it_grows(page, cluster.open_gates)
