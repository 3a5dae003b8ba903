"""Where a limited person's chains meet hidden ones, nothing shows through and no action gets across."""

import pytest

from chainflow.api.catalog import current_catalog, read_chains
from chainflow.api.context import Context
from chainflow.api.jobs.enable import set_enabled
from chainflow.api.runs.lookup import find_run_id
from chainflow.protocols.errors import BadInput, Forbidden
from chainflow.protocols.people import ChainLimits, Person, Role
from tests.web.roles.teams import DAY, MARKER, NEXT_DAY, leaks

CHAIN = "steps: {s: {shell: 'true', skip: true}}\nrules: [TRUE -> START s, s COMPLETED -> END]\n"
# A name in braces is the latest run of that chain.
BORDERS = [
    *("/runs/{ours_outer}", "/runs/{ours_outer}/steps/within", "/runs/{ours_outer}/report"),
    *("/runs/{ours_outer}/rejects/rejects.csv", "/api/v1/runs/{ours_outer}/rejects?step=xyz"),
    *("/api/v1/runs/{ours_outer}", "/api/v1/runs/{ours_outer}/steps", "/api/v1/runs/{ours_outer_gate}"),
    *("/runs/{ours_outer_gate}", "/runs/{ours_inner}", "/api/v1/runs/{ours_inner}", "/api/v1/runs/last"),
    *("/runs/{ours_after}", "/api/v1/runs/{ours_after}", "/runs/{stale}", "/api/v1/runs/{stale}"),
    *("/runs/{ours_feed}", "/chains/ours_feed", "/jobs/ours_amiss", "/events/send", "/?all=1"),
    *(f"/grid/ours_after/{DAY}", f"/grid/ours_after/{NEXT_DAY}", f"/grid/ours_feed/{DAY}"),
    *(
        "/needs?chain=ours_after",
        "/needs?chain=ours_feed",
        f"/plan?date={NEXT_DAY}",
        f"/api/v1/plan?date={DAY}",
    ),
    *("/chains/ours_after/run?p.day=2026-02-02", "/runs/{ours_after}/waive", "/runs?q=load", "/jobs?q=job"),
    # These offer the nearest name, or all of them.
    *("/chains/qz_load", "/jobs/qz_job", "/api/v1/runs/qz_load", "/api/v1/instances?chain=qz_load"),
    *("/api/v1/grid?chain=qz_load", "/grid?chain=q*", "/needs?chain=qz_load", "/plan?delay=qz_next=1h"),
    *("/api/v1/chains?owner=qz", "/api/v1/runs?tag=qz_tag", "/grid?owner=qz", "/plan?tag=qz_tag"),
]
SPREADING = {
    "a correction downstream": ("/runs/{ours_feed}/restart", {"again": True, "downstream": True}),
    "a backfill downstream": (
        "/jobs/ours_feed_job/backfill",
        {"from": DAY, "to": DAY, "again": True, "downstream": True},
    ),
    "a backfill upstream": (
        "/jobs/ours_report_job/backfill",
        {"from": "2025-01-31", "to": "2025-01-31", "upstream": True},
    ),
    "an event that also fires another job": ("/events", {"name": "both_go"}),
    "an event for a nested run": ("/events", {"name": "inner_go"}),
    "an event that nothing names yet": ("/events", {"name": "some_day"}),
    "a waiver at the start": (
        "/chains/ours_after/run",
        {"params": {"day": "2026-02-02"}, "waive": ["neighbour"], "reason": "r"},
    ),
    "a start that nests": ("/chains/ours_outer/run", {}),
    "a job that nests": ("/jobs/ours_outer_job/run", {}),
    "a backfill that nests": ("/jobs/ours_outer_job/backfill", {"from": DAY, "to": DAY}),
    "a restart that nests": ("/runs/{ours_outer}/restart", {}),
    "a stop of the parent": ("/runs/{ours_outer_gate}/stop", {}),
    "a stop of the nested run": ("/runs/{ours_inner}/stop", {}),
    "a resume of the nested run": ("/runs/{ours_inner}/resume", {}),
    "an abandonment of the parent": ("/runs/{ours_outer}/abandon", {}),
    "disabling a chain that is nested": ("/chains/ours_inner/disable", {}),
    "enabling a job that nests": ("/jobs/ours_outer_job/enable", {}),
}


def filled(teams, path):
    names = ("ours_outer", "ours_outer_gate", "ours_inner", "ours_after", "ours_feed")
    ((stale,),) = teams.project.sql(
        "SELECT success_run_id FROM instances WHERE chain_name = 'ours_after' AND stale IS NOT NULL"
    )
    return path.format(stale=stale, **{name: teams.run_of(name) for name in names})


def limited(project, role=Role.OPERATOR, **limits):
    return Context(project.folder, Person("somebody", role, limits=ChainLimits(**limits)))


@pytest.mark.parametrize("path", BORDERS)
def test_nothing_of_a_hidden_chain_shows_through(teams, path):
    path = filled(teams, path)
    assert leaks(teams.visitors["named operator"].get(path))
    response = teams.visitors["limited operator"].get(path)
    assert (response.status_code < 500, leaks(response)) == (True, [])


@pytest.mark.parametrize(("path", "body"), SPREADING.values(), ids=SPREADING)
def test_an_action_that_would_spread_is_refused_whole(teams, path, body):
    path = "/api/v1" + filled(teams, path)
    for asked in (body, body | {"plan": True}):
        response = teams.visitors["limited operator"].send("POST", path, asked, {"Idempotency-Key": "k"})
        assert (response.status_code, leaks(response)) == (403, []), response.text
        assert not teams.undo_changes()
    assert teams.visitors["named operator"].send("POST", path, body | {"plan": True}).status_code == 200


def test_a_hidden_need_is_named_as_the_file_names_it_and_cannot_be_waived(teams):
    visitor, path = teams.visitors["limited operator"], f"/api/v1/runs/{teams.run_of('ours_after')}"
    run = visitor.get(path).json
    assert run["reason"] == f"it waits for its needs: its need of neighbour {NEXT_DAY} is not met"
    assert visitor.get(filled(teams, "/api/v1/runs/{stale}")).json["needs"] == [
        {"chain": "neighbour", "date": DAY, "met": True, "run": None}
    ]
    assert visitor.send("POST", f"{path}/waive", {"waive": ["neighbour"], "reason": "r"}).status_code == 403
    assert not teams.undo_changes()


def test_lists_are_filtered_before_they_are_paged(teams):
    visitor, ours = teams.visitors["limited viewer"], teams.runs(ours=True)
    listed = visitor.get(f"/api/v1/runs?limit={len(ours)}")
    assert (sorted(run["run"] for run in listed.json), listed.headers.get("Link")) == (ours, None)
    assert {run["parent"] for run in listed.json} == {None}
    assert [chain["chain_name"] for chain in visitor.get("/api/v1/chains?limit=1").json] == ["ours_after"]
    for search in (f"q={MARKER}", f"job={MARKER}_outer_job", f"param=note={MARKER} note", "chain=inner"):
        assert teams.visitors["named viewer"].get(f"/api/v1/runs?{search}").json
        assert visitor.get(f"/api/v1/runs?{search}").json == []


def test_an_answer_is_not_repeated_once_its_chain_is_outside_the_limit(teams):
    project, visitor = teams.project, teams.visitors["limited operator"]
    request = "POST", f"/api/v1/runs/{teams.run_of('ours_load')}/restart", {}, {"Idempotency-Key": "k"}
    assert visitor.send(*request).status_code == 201
    assert visitor.send(*request).headers["Idempotent-Replayed"] == "true"
    project.sql(f"UPDATE chains SET owner = '{MARKER}' WHERE name = 'ours_load'")
    assert visitor.send(*request).status_code == 403


def test_a_chain_is_within_a_limit_by_its_owner_or_a_tag_while_its_file_can_be_read(project):
    heads = {"owned": "owner: Pay", "tagged": "owner: x\ntags: [a, b]", "other": "owner: x", "nobodys": ""}
    for name, head in heads.items():
        project.chain(f"{head}\n{CHAIN}", name)
    project.cli("run", "owned")

    def names():
        context = limited(project, owners=("pay",), tags=("B",))
        with current_catalog(context) as tx:
            return [chain.name for chain in read_chains(tx, context.permissions.chains)]

    assert names() == ["owned", "tagged"]
    assert find_run_id(limited(project, owners=("pay",)), 1) == 1
    for edit in ("owner: [", "owner: pay\nsteps: {}", f"owner: x\n{CHAIN}", None):
        file = project.chain(edit or "", "owned")
        if edit is None:
            file.unlink()
        assert names() == ["tagged"]
        with pytest.raises(BadInput, match="there is no run '1'"):
            find_run_id(limited(project, owners=("pay",)), 1)


def test_the_use_cases_refuse_a_viewer_and_the_command_line_has_no_limits(project):
    project.chain(f"owner: pay\n{CHAIN}")
    project.write("chainflow.yaml", "people: {oncall: {role: viewer, owners: [sales]}}")
    with pytest.raises(Forbidden, match="can look, but not act"):
        set_enabled(limited(project, Role.VIEWER), "chain", "c", False, None)
    project.cli("run", "c")
