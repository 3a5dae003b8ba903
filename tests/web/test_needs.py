from tests.needs.workspaces import write_chain

DAY = {"params": {"day": "2020-03-01"}}


def test_a_run_that_is_started_here_waits_and_says_why_until_it_is_waived(site, project):
    write_chain(project, "ingest")
    write_chain(project, "transform", "needs: [ingest]")
    assert site.call("/chains/transform/run", DAY | {"plan": True})["waits_for"] == [
        "ingest 2020-03-01 has not run"
    ]
    assert "It waits for ingest 2020-03-01." in site.call("/chains/transform/run", DAY, status=201)["message"]
    assert "ingest 2020-03-01 has not run" in site.page("/runs/1")
    assert site.health_issues() == []
    site.call("/runs/1/resume", {}, status=409)
    site.call("/runs/1/alter", {"waive": ["ingest"], "reason": "lost"})
    assert site.reaches(1, "SUCCEEDED")["needs"][0]["waived"]


def test_the_page_of_a_stale_run_says_why(site, project):
    write_chain(project, "ingest")
    write_chain(project, "transform", "needs: [ingest]")
    for name in ("ingest", "transform", "ingest"):
        project.cli("run", name, "-p", "day=2020-03-01", "--again")
    assert "it used ingest 2020-03-01, which has since been redone as run 3" in site.page("/runs/2")
