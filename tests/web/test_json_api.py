import re

import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families

from chainflow.api.runs import hand_over
from tests.needs.workspaces import DAILY, write_chain
from tests.web.site import FAILING, STALLING, bearer, buttons


@pytest.fixture
def call(site):
    """Like `site.call`, and checks what is sent and answered against the description."""
    described = site.call("/openapi.json")

    def resolved(node):
        for key in node.get("$ref", "").split("/")[1:]:
            node = (described if key == "components" else node)[key]
        return node

    def check(value, holder):
        schema = resolved(holder)["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": described["components"]})

    def call(path, body=None, status=200):
        answer = site.call(path, body, status=status)
        (item,) = (
            v
            for k, v in described["paths"].items()
            if re.fullmatch(re.sub("{.*?}", "[^/]+", k), path.split("?")[0])
        )
        operation = item["get" if body is None else "post"]
        check(answer, operation["responses"][str(status) if status < 400 else "default"])
        if body is not None and status < 400:
            check(body, operation["requestBody"])
        return answer

    return call


def test_the_description_has_just_the_routes_that_there_are(site):
    def spelled_out(rule):
        if choice := re.search(r"<any\((.*?)\):\w+>", rule):
            return [
                each for word in choice[1].split(", ") for each in spelled_out(rule.replace(choice[0], word))
            ]
        return [re.sub(r"<\w+:(\w+)>", r"{\1}", rule).removeprefix("/api/v1")]

    routes = {
        (path, "post" if "POST" in rule.methods else "get")
        for rule in site.app.url_map.iter_rules()
        if rule.endpoint.startswith("api.") and rule.endpoint != "api.openapi"
        for path in spelled_out(rule.rule)
    }
    paths = site.call("/openapi.json")["paths"]
    assert routes == {
        (path, method) for path, item in paths.items() for method in item.keys() - {"parameters"}
    }


def test_from_a_start_through_a_stall_to_success(site, project, call):
    project.chain(STALLING)
    started = call("/chains/c/run", {"params": {"day": "2026-02-01"}}, status=201)
    assert (started["params"], "may stall" in started["warnings"][0]) == ({"day": "2026-02-01"}, True)
    site.reaches(1, "CHAIN_STALLED")
    assert call("/status")["attention"][0]["run"] == 1
    assert call("/runs/last/steps/load/log")["lines"] == ["the disk is full"]
    assert [step["plan"] for step in call("/runs/1/restart", {"plan": True})["steps"]] == [
        "kept",
        "redone",
        "pending",
    ]
    call("/runs/1/alter", {"steps": ["load"], "state": "SUCCEEDED"})
    call("/runs/1/resume", {"reason": "loaded by hand"})
    site.reaches(1, "SUCCEEDED")
    assert {act["user"] for act in call("/runs/1")["audit"]} == {"web-api:operator"}
    assert call("/runs/1")["steps"] == project.json("show", 1)["steps"]
    assert [run["run"] for run in call("/runs?chain=c&limit=5")] == [1]
    assert "is over" in call("/runs/1/stop", {}, status=409)["error"]


def test_jobs_and_chains(project, call):
    project.chain(FAILING)
    assert call("/chains")[0]["verdict"] == "proved"
    assert call("/jobs")[0]["coming"][0].endswith(("+01:00", "+02:00"))
    assert call("/jobs/nightly/run", {"plan": True})["chain"] == "c"
    assert call("/jobs/nightly/disable", {})["message"] == "The job nightly is disabled."
    assert call("/jobs")[0]["coming"] == []


def test_bad_input_is_named(site, project, call):
    project.chain(FAILING)
    for path, body, status, message in [
        (
            "/chains/c/run",
            {"parms": {}},
            400,
            "parms: Extra inputs are not permitted. The keys are: reason, params",
        ),
        ("/chains/c/run", {"params": {"day": "soon"}}, 400, "'soon' is not a date"),
        ("/chains/c/run", {"reason": "\ud800"}, 400, "Invalid JSON"),
        ("/chains/c/run", [], 400, "the body: Input should be an object"),
        ("/runs/7/stop", {}, 404, "nothing has run here yet"),
        ("/runs?limit=5000", None, 400, "at most 1000"),
        ("/runs?limit=0", None, 400, "at least 1"),
    ]:
        assert message in call(path, body, status)["error"]
    assert call("/runs") == []
    mistaken = site.app.test_client().get("/api/v1/chains/c/run", headers=bearer("operator"))
    assert (mistaken.status_code, mistaken.headers["Allow"]) == (405, "OPTIONS, POST")
    assert "does not take GET" in mistaken.json["error"]


def test_metrics_tell_of_stalls_failures_jobs_and_deadlines(site, project):
    project.chain(FAILING)
    project.chain(STALLING + "deadline: {within: 1h}\n", "stuck")
    project.cli("run", "nightly", code=1)
    project.cli("run", "stuck", code=3)
    text = site.app.test_client().get("/metrics", headers=bearer("viewer")).text
    values = {
        (sample.name.removeprefix("chainflow_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert values["live_runs", "stuck", "CHAIN_STALLED"] == 1
    assert values["live_runs", "c", "CHAIN_STALLED"] == 0
    assert values["last_run_succeeded", "c"] == values["schedulers",] == 0
    assert values["job_failures_total", "nightly"] == 1
    assert 3000 < values["deadline_slack_seconds", "stuck"] < 3600


def test_health_follows_the_store(site, project):
    project.chain(FAILING)
    client = site.app.test_client()
    assert client.get("/healthz").json == {"status": "ok"}
    project.write(".chainflow/state.db", "not a database " * 100)
    assert client.get("/healthz").status_code == 503


def test_the_grid_and_the_instances_are_as_the_commands_give_them(project, call):
    write_chain(project, "ingest", "dates: FREQ=DAILY")
    for day in ("2020-03-02", "2020-04-01"):
        project.cli("run", "ingest", "-p", f"day={day}")
    span = "--from", "2020-03", "--to", "2020-03"
    assert call("/grid?chain=ingest&from=2020-03&to=2020-03") == project.json("grid", *span)
    (row,) = call("/instances?chain=ingest&from=2020-03&to=2020-03")
    assert [row] == project.json("view", "instances", *span)
    assert [row["run_id"] for row in call("/instances?limit=1")] == [2]
    for query in ("grid?chain=nothing", "grid?from=soon", "instances?limit=0", "instances?chain=nothing"):
        call(f"/{query}", status=400)


def test_a_correction_is_planned_and_then_carried_out_without_a_scheduler(site, project, call):
    write_chain(project, "ingest")
    write_chain(project, "report", "needs: [ingest]")
    for arguments in (["ingest"], ["report"], ["ingest", "--again"]):
        project.cli("run", *arguments, "-p", "day=2020-03-01")
    assert "chainflow restart 3 --downstream" in site.page("/runs/2", "viewer")
    assert buttons(site.page("/runs/2"))["Redo what is stale"] == "/runs/3/restart?downstream=on"
    asked = {"again": True, "from_steps": ["s"], "downstream": True}
    plan = call("/runs/1/restart", asked | {"plan": True})["correction"]
    assert [(each["chain"], each["plan"], each["run"]) for each in plan] == [
        ("ingest", "redo", None),
        ("report", "redo", None),
    ]
    assert [each["run"] for each in call("/runs/1/restart", asked, 201)["correction"]] == [4, 5]
    assert not site.reaches(5, "SUCCEEDED")["stale"]


def test_the_other_actions_and_their_plans_are_as_described(project, call, monkeypatch):
    monkeypatch.setattr(hand_over, "has_scheduler", lambda *_: True)
    write_chain(project, "ingest", job=DAILY)
    write_chain(project, "report", "needs: [ingest]")
    for path, body, status in [
        ("/chains/report/run", {"params": {"day": "2020-02-01"}}, 201),
        ("/runs/1/waive", {"waive": ["ingest"], "reason": "a holiday"}, 200),
        ("/runs/1/alter", {"steps": ["s"], "flags": {"pause": True}}, 200),
        ("/runs/1/stop", {}, 200),
        ("/runs/1/abandon", {}, 200),
        ("/jobs/ingest_job/backfill", {"from": "2020-03-01", "to": "2020-03-02"}, 201),
        ("/events", {"name": "go", "data": {"rows": 3}}, 201),
        ("/chains/ingest/disable", {}, 200),
    ]:
        assert call(path, body | {"guard": call(path, body | {"plan": True})["guard"]}, status)["message"]
