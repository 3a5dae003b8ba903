"""The web server shares no disk with the worker, and still follows its log."""

import pytest

from tests.browser import shows, visiting
from tests.project import eventually
from tests.web.live_log import CHATTY, read_while_it_grows


@pytest.mark.slow
def test_a_workers_log_is_followed_and_its_step_outlives_the_driver(cluster, browser):
    cluster.write("chains/c.yaml", CHATTY)
    cluster.ensure_running(schedulers=0, workers=1)
    driver = cluster.start("run", "c")
    eventually(lambda: cluster.sql("SELECT 1 FROM placements WHERE worker_id IS NOT NULL"))
    with visiting(browser, cluster.client) as visit:
        page = visit("viewer", "runs/1/steps/s")
        driver.kill()
        report = cluster.client.json("show", 1)
        assert (report["state"], report["steps"][0].get("dead")) == ("DEAD", None)
        page.reload()
        shows(page.locator("#state"), "RUNNING")
        cluster.start("resume", 1)
        read_while_it_grows(page, cluster.open_gates)
        visit.server.kill()
    cluster.client.cli("run", "c", "--detach")
    cluster.client.cli("stop", 2)
    assert [issue["state"] for issue in cluster.client.json("status")["attention"]] == ["STOPPED"]
