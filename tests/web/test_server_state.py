"""What a server keeps between requests never hides a change."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from chainflow.scheduler import catalog_sync
from tests.web.site import words

CHAIN = "steps: {s: {run: 'true'}}\nrules: [TRUE -> START s, s COMPLETED -> END]\n"


def names(site):
    return [each["chain_name"] for each in site.call("/chains")]


def test_each_version_of_the_files_is_loaded_once_even_with_bad_settings(site, project, monkeypatch):
    loads, refresh = [], catalog_sync.refresh_catalog
    monkeypatch.setattr(catalog_sync, "refresh_catalog", lambda *given: loads.append(1) or refresh(*given))
    project.chain(CHAIN, "a")
    assert names(site) == ["a"]
    project.chain(CHAIN, "b")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(names, [site] * 4)) == [["a", "b"]] * 4
    project.write("chainflow.yaml", "timezone: Nowhere")
    assert all("chainflow.yaml" in words(site.page("/")) for _ in range(2))
    project.write("chainflow.yaml", "timezone: UTC")
    assert "Nothing needs attention" in site.page("/")
    assert len(loads) == 4


def test_a_backup_that_takes_the_stores_place_is_seen(site, project):
    project.chain(CHAIN, "a")
    assert names(site) == ["a"]
    shutil.copy(project.folder.store, project.root / "backup.db")
    project.cli("disable", "a")
    assert site.call("/chains?state=disabled")
    (project.root / "backup.db").replace(project.folder.store)
    assert not site.call("/chains?state=disabled")


def test_the_overview_counts_all_jobs_and_lists_those_in_trouble_or_next(site, project):
    jobs = ", ".join(f"j{n}: {{schedule: '0 2 1 1 *', start: {2100 + n}-01-01}}" for n in range(10))
    project.chain(f"{CHAIN}jobs: {{{jobs}}}", "a")
    project.chain(f"{CHAIN}enabled: false\njobs: {{held: {{schedule: '0 2 * * *'}}}}", "b")
    text = words(site.page("/"))
    assert all(each in text for each in ("11 jobs will not fire", "The job held", "j7 ", "2 more jobs"))
    assert "j8" not in text
    assert all(subject in text for _, subject in site.health_issues())
