from datetime import timedelta

from tests.needs.workspaces import DAY


def test_an_error_of_the_proof_holds_up_only_its_own_date(project, days):
    gap = days.midnight + timedelta(days=2)
    weekdays = ",".join(str(number) for number in range(1, 8) if number != gap.isoweekday())
    days.job(head=f"params: {{{DAY}}}", when=f"schedule: '0 0 * * {weekdays}'", chain="fx", name="rates")
    days.job(head=f"params: {{{DAY}}}\nneeds: [fx]")
    (finding,) = project.json("validate", "c", "--horizon", "3d", code=1)["chains"][0]["findings"]
    assert finding["date"] == str(gap.date())
    for day in range(4):
        days.at(day)
    rows = project.json("view", "job-run-details", "--where", "job_name=j", "--where", "status=SUCCEEDED")
    assert len({row["run_id"] for row in rows}) == 2
    assert [run["state"] for run in project.json("status")["running"]] == ["QUEUED"]
