"""Workers leave their rejects in the warehouse, where a server with no share in their disks finds them."""

import pytest

from tests.browser import visiting
from tests.cluster.deployment import query
from tests.web.nested_rejects import find_and_download, write_nested_loads


@pytest.mark.slow
def test_the_rejects_of_nested_runs_on_workers_are_paged_and_downloaded(cluster, browser):
    query(cluster.warehouse, "CREATE TABLE sales (n int, m int)")
    write_nested_loads(cluster.write, "{table: sales, connection: dwh}")
    cluster.ensure_running(schedulers=1, workers=1)
    assert cluster.ended(cluster.detach("c"))["state"] == "FAILED"
    with visiting(browser, cluster.client) as visit:
        find_and_download(visit("viewer"))
        visit.server.kill()
