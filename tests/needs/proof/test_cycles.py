from tests.needs.proof.reports import assert_all_start, days_from, findings, only_finding
from tests.needs.workspaces import DAILY, WEEKDAYS, write_chain


def test_a_circle_is_one_finding_with_its_dates(project):
    for name, other in ("ab", "bc", "ca"):
        write_chain(project, name, f"needs: [{other}]", DAILY)
    write_chain(project, "report", "needs: [b]\ndeadline: {within: 1h}", DAILY)
    finding = only_finding(project)
    assert (finding["code"], finding["date"], finding["more_dates"]) == ("need-cycle", "2027-01-04", 86)
    assert "a 2027-01-04 -> b 2027-01-04 -> c 2027-01-04 -> a 2027-01-04." in finding["message"]
    assert "Waiting behind it: report 2027-01-04" in finding["story"]
    assert finding["fix"][:2] == ["date: previous", "chains/b.yaml:1:9: date: previous"]
    assert only_finding(project, "c")["file"] == "chains/c.yaml"


def test_today_and_yesterday_are_no_circle(project):
    write_chain(project, "a", "needs: [b, {chain: a, date: previous}]\nserial: true", DAILY)
    write_chain(project, "b", "needs: [{chain: a, date: previous}]", DAILY)
    assert_all_start(project)


def test_a_circle_that_closes_on_some_dates_only(project):
    write_chain(project, "close", "needs: [{chain: daily, date: month}]", "schedule: '0 0 L * *'")
    write_chain(project, "daily", "needs: [{chain: close, date: latest}]", DAILY)
    finding = only_finding(project)
    assert (finding["date"], finding["more_dates"]) == ("2027-01-31", 2)
    assert finding["fix"] == ["chains/daily.yaml:1:17: date: previous", "date: previous"]


def test_a_circle_through_serial(project):
    monday, friday = "schedule: '0 0 * * MON'", "schedule: '0 0 * * FRI'"
    write_chain(project, "b", f"needs: [{{chain: a, date: {days_from(4)}}}]", monday)
    needs = "needs: [{chain: b, if_unplanned: skip}]"
    write_chain(project, "a", f"{needs}\njobs: {{mon: {{{monday}}}, fri: {{{friday}}}}}")
    assert_all_start(project)
    write_chain(project, "a", f"{needs}\nserial: true\njobs: {{mon: {{{monday}}}, fri: {{{friday}}}}}")
    finding = only_finding(project)
    assert "a 2027-01-04 -> b 2027-01-04 -> a 2027-01-08 -> a 2027-01-04." in finding["message"]
    assert (
        "  3. a 2027-01-08 comes after a 2027-01-04, as the chain is serial (chains/a.yaml:2)"
        in finding["story"]
    )
    assert finding["fix"][0] == "chains/a.yaml:2:1: serial: false"


def test_a_circle_that_runs_forward_without_end(project):
    write_chain(project, "a", "needs: [b]", DAILY)
    write_chain(project, "b", f"needs: [{{chain: a, date: {days_from(1)}}}]", DAILY)
    finding = only_finding(project)
    assert (finding["code"], finding["file"], finding["date"]) == (
        "need-cycle",
        "chains/b.yaml",
        "2027-01-04",
    )
    assert "b 2027-01-04 -> a 2027-01-05 -> b 2027-01-05, and so on without end." in finding["message"]


def test_a_circle_that_runs_forward_until_a_gap_is_none(project):
    tomorrow = f"needs: [{{chain: a, date: {days_from(1)}, if_unplanned: skip}}]"
    write_chain(project, "a", tomorrow, WEEKDAYS)
    write_chain(project, "far", f"needs: [{{chain: a, date: {days_from(700)}}}]", WEEKDAYS)
    assert_all_start(project)
    write_chain(project, "a", tomorrow, "schedule: 'FREQ=DAILY;EXCLUDE=bavaria'")
    write_chain(project, "far", job=DAILY)
    assert_all_start(project)


def test_chains_that_are_to_trigger_each_other(project):
    write_chain(project, "ingest", job=DAILY)
    write_chain(project, "a", "needs: [b, ingest]", "trigger: needs")
    write_chain(project, "b", "needs: [a]", "trigger: needs")
    finding = only_finding(project)
    # b would have no dates left with `previous`.
    assert (finding["code"], finding["fix"]) == ("need-cycle", ["date: previous"])


def test_an_instance_that_needs_itself_by_a_template(project):
    write_chain(project, "a", "needs: [{chain: a, date: '{{ day | month_start }}'}]", DAILY)
    assert "a for 2027-02-01 will wait for ever, because it needs itself" in only_finding(project)["message"]


def test_two_circles_with_no_need_in_common_are_two_findings(project):
    write_chain(project, "a", "needs: [b, {chain: c, date: previous}]", DAILY)
    write_chain(project, "b", "needs: [a]", DAILY)
    write_chain(project, "c", "needs: [d, a]", DAILY)
    write_chain(project, "d", "needs: [c]", DAILY)
    assert [each["file"] for each in findings(project)] == ["chains/a.yaml", "chains/c.yaml"]
