from tests.needs.workspaces import DAILY, write_chain


def test_the_plan_as_json(site, project):
    write_chain(project, "ingest", "deadline: {at: '06:00'}", DAILY, step="{run: 'true', takes: 1h}")
    (run,) = site.call("/plan?date=2100-01-04&delay=ingest%3D30m")["runs"]
    assert (run["date"], run["finish"], run["slack_seconds"]) == (
        "2100-01-04",
        "2100-01-04T03:30:00+01:00",
        9000,
    )
    site.call("/plan?delay=ingest", status=400)
