import re
import shlex
import shutil
from pathlib import Path

import pytest

import chainflow
from chainflow.definitions.document import Document
from tests.project import GATE

SETTINGS = """
    vars: {target: dev, region: eu}
    connections: {dwh: sqlite:///dev.db}
    channels: {ops: 'json://127.0.0.1:1'}
    defaults: {step: {env: {TARGET: '{{ vars.target }}'}}}
    profiles:
      prod:
        vars: {target: prod}
        connections: {dwh: sqlite:///prod.db}
      test:
"""
SAY = {"shell": 'echo "$TARGET $CHAINFLOW_PROFILE" | tee -a said'}


@pytest.fixture
def project(project):
    project.write("chainflow.yaml", SETTINGS)
    return project


def test_each_profile_has_its_own_vars_store_and_logs(project, monkeypatch):
    project.one_step(SAY, "params: {day: {default: '1'}}")
    project.cli("run", "c")
    report = project.json("--profile", "prod", "run", "c")
    monkeypatch.setenv("CHAINFLOW_PROFILE", "test")
    project.cli("run", "c")
    assert project.read("said").splitlines() == ["dev ", "prod prod", "dev test"]
    assert (report["run"], report["profile"], report["vars"]) == (
        1,
        "prod",
        {"target": "prod", "region": "eu"},
    )
    assert "vars     target=prod, region=eu" in project.cli("show", 1, "--profile", "prod").output
    assert list((project.root / ".chainflow/profiles/prod/logs").rglob("s.1.log"))
    assert project.json("show", 1, "--profile", "")["profile"] is None


def test_a_profile_may_name_its_store_from_the_workspace(project, monkeypatch, tmp_path):
    project.write("chainflow.yaml", "profiles: {prod: {db: state/prod.db}}")
    project.one_step({"run": "true", "skip": True})
    monkeypatch.chdir(tmp_path)
    project.cli("run", "c", "--profile", "prod", "--workspace", project.root)
    assert project.sql("SELECT count(*) FROM runs", "state/prod.db") == [(1,)]


def test_checkpoints_and_rejects_are_the_profiles_own(project):
    project.write("in.csv", "a,b\n1,2\n3\n")
    project.one_step(
        {"chunk": {"read": {"csv": "in.csv"}, "write": {"csv": "{{ vars.target }}.csv"}, "skip_limit": 1}}
    )
    project.cli("run", "c", "--profile", "prod")
    assert project.read("prod.csv").split() == ["a,b", "1,2"]
    assert not (project.root / ".chainflow/chunks.db").exists()
    assert "in.csv:3" in project.cli("rejects", 1, "--profile", "prod").output


def test_an_unknown_profile_makes_no_store(project):
    output = project.cli("status", "--profile", "prd", code=2).output
    assert "chainflow.yaml has no profile 'prd'. Did you mean 'prod'?" in output
    assert not (project.root / ".chainflow").exists()


def test_a_slip_in_the_settings_hides_no_run_unless_the_store_is_in_doubt(project):
    project.one_step({"run": "true", "skip": True})
    project.cli("run", "c", "--profile", "prod")
    project.write("chainflow.yaml", "profiles: {prod: [")
    assert project.json("show", 1, "--profile", "prod")["state"] == "SUCCEEDED"
    project.write("chainflow.yaml", "profiles: {prod: {db: other.db")
    assert "not valid YAML" in project.cli("show", 1, "--profile", "prod", code=2).output


def test_hints_and_messages_name_the_profile(project):
    head = "owner: finance\nparams: {day: {default: '1'}}\nnotify: {failed: ops}"
    project.one_step({"shell": "test -e fixed"}, head)
    project.cli("run", "c", "--profile", "prod", "--detach")
    said = project.cli("run", "c", "--profile", "prod", code=4).output
    (hint,) = re.findall(r": chainflow (.*)", said)
    project.write("chainflow.yaml", SETTINGS.replace("json://127.0.0.1:1", "json://${NO_SUCH_HOST}"))
    assert "restart 1 --profile prod" in project.cli(*shlex.split(hint), code=1).output
    ((title, body),) = project.sql("SELECT title, body FROM outbox", ".chainflow/profiles/prod/state.db")
    assert title == "[prod] c failed at s (run 1)"
    assert "chainflow --profile prod restart 1" in body
    assert "Owner: finance" in body


def test_a_run_keeps_its_profile_and_vars_through_a_takeover(project):
    project.chain(f"""
        steps:
          gate: {{shell: '{GATE}', restart_on_recovery: true}}
          say: {{run: 'touch {{{{ vars.target }}}}.done'}}
          fill: {{sql: CREATE TABLE t (a INT), connection: dwh}}
        rules: |
          TRUE -> START gate
          gate COMPLETED -> START say, fill
          say COMPLETED AND fill COMPLETED -> END
    """)
    driver = project.spawn("run", "c", "--profile", "prod", "--db", "shared.db")
    project.pid_of("gate")
    driver.kill()
    driver.wait()
    project.write("chainflow.yaml", SETTINGS.replace("target: prod", "target: edited"))
    project.write("go", "")
    report = project.json("resume", 1, "--db", "shared.db")
    assert (report["profile"], report["vars"]["target"]) == ("prod", "prod")
    assert {file.name for file in project.root.iterdir()} & {"prod.done", "prod.db", "dev.db"} == {
        "prod.done",
        "prod.db",
    }
    assert "--profile prod" in project.cli("restart", 1, "--again", "--db", "shared.db", code=4).output


def test_the_python_interface_takes_a_profile(project):
    project.one_step(SAY)
    assert chainflow.run(chainflow.load("c", profile="prod")).state == "SUCCEEDED"
    assert project.read("said") == "prod prod\n"
    with pytest.raises(chainflow.BadInput, match="no profile 'nope'"):
        chainflow.validate("c", profile="nope")


def test_validate_can_check_every_profile(project):
    project.write("chainflow.yaml", "profiles:\n  a: {vars: {x: y}}\n  b:\n  c:\n    pools: {db: many}")
    project.one_step({"run": "echo {{ vars.x }}"})
    reports = project.json("validate", "--all-profiles", code=2)["chains"]
    assert [(each["profile"], each["verdict"]) for each in reports][:3] == [
        ("a", "proved"),
        ("b", "invalid"),
        ("c", "invalid"),
    ]
    assert "set only in other profiles, such as a" in reports[1]["findings"][0]["message"]
    assert (reports[2]["findings"][0]["file"], reports[2]["findings"][0]["line"]) == ("chainflow.yaml", 5)


@pytest.mark.parametrize(
    ("step", "warns"),
    [
        ({"run": "load ${BUCKET}"}, True),
        ({"wait": {"file": "${INBOX}/x.csv"}, "timeout": "1h"}, True),
        ({"shell": "echo {{ vars.target }}"}, True),
        ({"shell": "echo ${BUCKET}"}, False),
        ({"run": ["sh", "-c", "echo ${BUCKET}"]}, False),
        ({"run": "load", "env": {"A": "${BUCKET}"}}, False),
    ],
)
def test_text_that_would_stay_literal_gets_a_warning(project, step, warns):
    project.one_step(step)
    findings = project.json("validate")["chains"][0]["findings"]
    assert [each["code"] for each in findings] == ["stays-literal"] * warns


def test_a_rendered_chain_stands_alone_and_means_the_same(project):
    project.write(
        "chainflow.yaml", SETTINGS + "    programs: {p: {run: 'load {{ vars.region }}', retries: 2}}"
    )
    project.one_step({"program": "p"}, "description: |\n  two\n  lines\ndefaults: {step: {timeout: 1h}}")
    text = project.cli("render", "c", "--profile", "prod").stdout
    assert "TARGET: prod  # chainflow.yaml:4" in text
    wanted = {"run": ["load", "eu"], "retries": "2", "timeout": "1h", "env": {"TARGET": "prod"}}
    assert Document(text, "").data["steps"] == {"s": wanted}
    assert Document(text, "").data == project.json("render", "c", "--profile", "prod")["definition"]


def test_subfolders_are_loaded_only_when_the_settings_say_so(project):
    project.one_step({"run": "true"})
    project.write("chains/finance/pay.yaml", "steps: {a: {runn: x}}\nrules: TRUE -> END")
    project.write("chains/.git/hidden.yaml", "steps:")
    (note,) = project.json("validate", "--strict")["notes"]
    assert note["file"] == "chains/finance/pay.yaml"
    project.write("chainflow.yaml", re.search(r"write (.*) in chainflow.yaml", note["message"])[1])
    for target in ([], ["."], ["chains"], ["pay"]):
        assert "chains/finance/pay.yaml:1:13" in project.cli("validate", *target, code=2).output
    project.write(
        "chains/finance/pay.yaml", project.read("chains/c.yaml") + "jobs: {j: {schedule: '0 2 * * *'}}"
    )
    assert [job["job_name"] for job in project.json("status")["jobs"]] == ["j"]
    project.write("chains/sales/pay.yaml", project.read("chains/c.yaml"))
    assert "already has a chain 'pay'" in project.cli("validate", code=2).output
    assert "chains/finance/pay.yaml, chains/sales/pay.yaml" in project.cli("run", "pay", code=2).output
    project.cli("run", "chains/sales/pay.yaml")


def test_owners_and_tags_select_chains(project):
    project.write(
        "chainflow.yaml",
        "defaults: {chain: {owner: platform, params: {day: {type: date, default: 2026-03-02}}}}",
    )
    body = "steps: {s: {run: 'true', skip: true}}\nrules: ['TRUE -> START s', 's COMPLETED -> END']\n"
    for name, head in {"a": "owner: Finance\ntags: [daily, pay]", "b": "tags: daily", "c": ""}.items():
        project.chain(f"{head}\n{body}jobs: {{{name}_job: {{schedule: '0 2 * * *'}}}}", name)
        project.cli("run", name)
        project.cli("run", name, "--again", "--detach")

    def selected(*options):
        status = project.json("status", *options)
        names = [each["name"] for each in project.json("validate", *options)["chains"]]
        assert (
            [run["chain"] for run in status["running"]]
            == [run["chain"] for run in status["recent"][::-1]]
            == names
        )
        assert [job["job_action"] for job in status["jobs"]] == names
        assert sorted({run["chain"] for run in project.json("plan", *options)["runs"]}) == names
        return names

    assert selected("--owner", "finance") == ["a"]
    assert selected("--tag", "daily") == ["a", "b"]
    assert selected("--tag", "daily,pay", "--owner", "platform") == ["b"]
    assert "Did you mean 'daily'?" in project.cli("status", "--tag", "dayly", code=2).output
    assert project.sql("SELECT owner, tags FROM user_scheduler_chains")[0] == ("Finance", "daily,pay")
    project.chain("owner: sales\nsteps: {}", "d")
    assert [each["chain_name"] for each in project.json("status", "--owner", "sales")["unsound_chains"]] == [
        "d"
    ]
    project.cli("validate", "--owner", "finance")
    project.cli("validate", "--owner", "sales", code=2)


def test_the_example_estate_runs_under_two_profiles_from_one_set_of_files(project):
    source = Path(__file__).parents[2]
    shutil.copy(source / "chainflow.yaml", project.root)
    shutil.copytree(source / "chains", project.root / "chains", dirs_exist_ok=True)
    day, reports = ("-p", "day=2026-03-02"), {}
    for profile, rate in {"dev": 2, "prod": 1.1}.items():
        # What has succeeded under one profile meets no need under the other.
        project.cli("run", "revenue", *day, "--profile", profile, code=4)
        project.cli("run", "fx_rates", *day, "-p", f"usd={rate}", "--profile", profile)
        for name in ("shop_orders", "revenue", "revenue_report"):
            project.cli("run", name, *day, "--profile", profile)
        reports[profile] = project.read(f"data/{profile}/estate/reports/2026-03-02.csv")
        jobs = project.json("status", "--owner", "finance", "--profile", profile)["jobs"]
        wanted = ("Europe/Berlin", str(profile == "prod").upper())
        assert [(job["timezone"], job["enabled"]) for job in jobs] == [wanted] * 3
    plan = ("plan", "--date", "2040-03-06", "--owner", "finance", "--profile", "prod")
    assert {run["chain"] for run in project.json(*plan)["runs"]} == {"revenue", "revenue_report"}
    for output in ("text", "svg"):
        assert "revenue_report" in project.cli(*plan, "--format", output).stdout
    assert len({"", *reports.values()}) == 3
    assert not (project.root / "data/estate").exists()


def test_an_edit_of_a_default_is_an_edit_of_the_chains_that_take_it(project):
    rules = "rules: ['TRUE -> START s', 's SUCCEEDED -> END']"
    project.chain(f"steps: {{s: {{wait: {{event: e}}}}}}\n{rules}\non_stall: wait", "waits")
    project.chain(
        f"steps: {{s: {{notify: ops}}}}\n{rules}\non_stall: wait\ndefaults: {{step: {{timeout: 1m}}}}", "own"
    )
    verdicts = "SELECT verdict FROM user_scheduler_chains WHERE chain_name = 'waits'"
    project.cli("db", "publish")
    assert project.sql(verdicts) == [("stalls_if_stopped",)]
    project.write("chainflow.yaml", SETTINGS.replace("step: {", "step: {timeout: 1h, "))
    published = project.json("db", "publish")
    assert (published["changed"], published["unchanged"]) == (["waits"], ["own"])
    assert project.sql(verdicts) == [("stalls",)]
