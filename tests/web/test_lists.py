"""Searching, filtering and paging, on the pages and in the API, on both stores."""

import html
import re
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from sqlalchemy import update

from chainflow.protocols.masked import Masked, SecretRef
from chainflow.protocols.states import RunState
from chainflow.store.database import Store
from chainflow.store.queries import runs
from chainflow.store.schema import history
from chainflow.workspace.folder import Folder
from tests.project import Project
from tests.web.site import Site, bearer, words

CHAIN = """
{head}
steps: {{s: {{run: "true", skip: true}}}}
rules: [TRUE -> START s, s COMPLETED -> END]
jobs: {{{job}: {{schedule: "0 2 * * *"}}}}
"""
HEADS = {
    "sales_eu": (
        "nightly",
        "owner: Data\ntags: [finance, eu]\ndescription: Loads 100% of Österreich's sales",
    ),
    "salesXeu": ("hourly", "owner: data\ntags: [finance]"),
    "stock": ("stock_job", "owner: dba\nenabled: false"),
}
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
SECRET = Masked("***", (SecretRef("${TOKEN}", "plain", "salt:hash"),))
# Runs 2 to 8, after a real one of `sales_eu`.
RUNS = [
    ("sales_eu", "nightly", RunState.FAILED, NOON, {"day": "2026-03-01", "note": '50% "a_b"'}),
    ("salesXeu", "hourly", RunState.FAILED, NOON + timedelta(hours=4), {"day": "2026-03-02"}),
    ("gone", None, RunState.SUCCEEDED, NOON + timedelta(days=2), {"token": SECRET, "day": "2026-03-01"}),
    ("sales_eu", None, RunState.STOPPED, None, {"note": '"day": "2026-03-01"'}),
    ("salesXeu", "hourly", RunState.RUNNING, NOON + timedelta(days=3), {"full": "true"}),
    ("stock", None, RunState.CHAIN_STALLED, NOON + timedelta(days=4), {}),
    ("gone", None, RunState.QUEUED, None, {}),
]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory, compiled_templates):
    project = Project(tmp_path_factory.mktemp("lists"))
    url = request.getfixturevalue("postgres_server").new_store() if request.param == "postgres" else None
    project.folder = Folder(project.root, url)
    for name, (job, head) in HEADS.items():
        project.chain(CHAIN.format(head=head, job=job), name)
    project.chain("steps: [", "broken")
    project.cli("run", "sales_eu", "--workspace", project.root, "--db", project.folder.store)
    with Store.open(project.folder.store) as store, store.write() as tx:
        real, instance = runs.get(tx, 1), tx.execute(history.instances.select()).mappings().one()
        for number, (chain, job, state, started, params) in enumerate(RUNS, 2):
            tx.execute(history.instances.insert(), {**instance, "id": number, "key": str(number)})
            ended = NOON if state in ("SUCCEEDED", "FAILED", "STOPPED") else None
            run = replace(
                real, instance_id=number, chain_name=chain, job_name=job, state=state, params=params
            )
            runs.add(
                tx, replace(run, started_at=started, ended_at=ended, created_at=NOON - timedelta(days=9)), []
            )
        tx.execute(update(history.runs).where(history.runs.c.id == 6).values(driver_id="one that died"))
    site = Site(project)
    site.app.jinja_env.bytecode_cache = compiled_templates
    return site


def listed(site, path):
    """Return what the API lists, after checking that the page lists the same."""
    kind = path[1:].partition("?")[0]
    key = {"runs": "run", "chains": "chain_name", "jobs": "job_name"}[kind]
    found = [each[key] for each in site.call(path)]
    on_page = re.findall(rf'<td class="lead[^>]*>\s*<a href="/{kind}/([^"]*)"', site.page(path))
    assert on_page == list(map(str, found))
    return found


def test_runs_are_found_by_state_as_it_is_shown(site):
    for states, expected in {
        "FAILED": [3, 2],
        "dead": [6],
        "Running": [],
        "stalled": [7],
        "CHAIN_STALLED": [7],
        "queued,+stopped&state=succeeded": [8, 5, 4, 1],
    }.items():
        assert listed(site, f"/runs?state={states}") == expected, states
    assert [each["state"] for each in site.call("/runs?state=dead")] == ["DEAD"]


def test_runs_are_found_by_name_owner_and_tag(site):
    for query, expected in {
        "q=SALES_EU": [5, 2, 1],
        "q=hour": [6, 3],
        "q=gone": [8, 4],
        "q=%25": [],
        "q='": [],
        "q=%00": [],
        "owner=DATA&state=failed": [3, 2],
        "owner=data&tag=eu": [5, 2, 1],
        "owner=dba&tag=eu": [],
        "chain=sales_eu&state=stopped": [5],
        "chain=stock&job=nightly": [2],
        "q=&state=&owner=&from=&param=&limit=": [8, 7, 6, 5, 4, 3, 2, 1],
    }.items():
        assert listed(site, f"/runs?{query}") == expected, query


def test_runs_are_found_by_a_parameter_unless_it_is_masked(site):
    for params, expected in {
        ("day=2026-03-01",): [4, 2],
        (" day = 1 March 2026",): [4, 2],
        ("day=2026-03-01", "day=2026-03-02"): [4, 3, 2],
        ("day=2026-03-01", 'note=50% "a_b"'): [2],
        ("day=2026-03-0_",): [],
        ("full=TRUE",): [6],
        ("token=***",): [],
        ("token=salt:hash",): [],
        ("shown=***",): [],
    }.items():
        assert listed(site, "/runs?" + "&".join(f"param={quote(each)}" for each in params)) == expected, (
            params
        )


def test_dates_are_in_the_zone_of_the_page(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        # Run 3 started at 16:00 UTC on the first. Runs 5 and 8 never started.
        found = [
            listed(site, f"/runs?from={day}&to={day}") for day in ("2026-03-01", "2026-03-02", "2026-02")
        ]
        of_month, page = listed(site, "/runs?to=2026-03&state=failed,dead"), site.page("/runs?to=2026-03-02")
    time.tzset()
    assert (found, of_month) == ([[2], [3], [8, 5]], [6, 3, 2])
    assert "2026-03-02 01:00:00" in page


def test_chains_and_jobs_are_found(site):
    for path, expected in {
        "/chains?q=s_e": ["sales_eu"],
        "/chains?q=100%25+öSTERREICH's": ["sales_eu"],
        "/chains?tag=FINANCE&q=x": ["salesXeu"],
        "/chains?state=invalid,disabled": ["broken", "stock"],
        "/chains?state=dead": ["salesXeu"],
        "/chains?state=running": [],
        "/jobs?q=sales_": ["nightly"],
        "/jobs?owner=dba": ["stock_job"],
        "/jobs?chain=salesXeu": ["hourly"],
        "/jobs?state=dead": ["hourly"],
        "/jobs?state=running": [],
        "/jobs?state=failed,blocked": ["nightly", "stock_job"],
    }.items():
        assert listed(site, path) == expected, path


@pytest.mark.parametrize("path", ["/runs?owner=data&", "/chains?", "/jobs?"])
def test_the_next_pages_keep_the_filter_and_add_up_to_the_list(site, path):
    client, rows, following = site.signed_in(), [], [f"/api/v1{path}limit=2"]
    while following:
        response = client.get(following[0], headers=bearer("viewer"))
        rows += response.json
        following = re.findall('<(.*)>; rel="next"', response.headers.get("Link", ""))
    assert rows == site.call(path)
    second = html.unescape(re.search(r'href="([^"]*)" rel="next"', site.page(f"{path}limit=2"))[1])
    assert listed(site, second) == listed(site, path)[2:4]


def test_past_the_end_a_program_gets_nothing_and_a_person_the_last_page(site):
    assert site.call("/chains?limit=3&page=9") == []
    assert "4 to 4 of 4" in words(site.page("/chains?limit=3&page=9"))


def test_a_wrong_value_is_explained_beside_the_form(site):
    for path, message in {
        "/runs?state=faild": "'faild' is no state of a run. The states are: QUEUED, RUNNING, STALLED,",
        "/runs?from=soon": "from: 'soon' is no date",
        "/runs?from=2026-03-02&to=2026-03-01": "ends before it begins",
        "/runs?param=north": "'param' is like day=2026-01-31",
        "/runs?owner=dta": "no chain has the owner 'dta'",
        "/chains?page=0": "'page' counts from 1",
        "/jobs?limit=0": "'limit' is at least 1",
        f"/jobs?q={'x' * 1001}": "up to 1,000 characters",
    }.items():
        assert message in site.call(path, status=400)["error"]
        page = html.unescape(site.page(path, status=400))
        assert message in page
        assert 'role="search"' in page
    assert 'value="soon"' in site.page("/runs?from=soon", status=400)
