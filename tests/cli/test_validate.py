import json
import subprocess
import sys
from pathlib import Path

import pytest

from chainflow.engine.launch.verdict_cache import MOST_STEPS_PROVED_HERE

PUBLISHED = Path(__file__).parents[3] / "shared" / "cases" / "published-chains.json"


def chain(*rules, steps=("a",)):
    return json.dumps({"steps": {name: {"python": "explode:now"} for name in steps}, "rules": rules})


@pytest.mark.parametrize(
    ("ending", "verdict", "code", "strict_code"),
    [
        ("a COMPLETED -> END a.ERROR_CODE", "proved", 0, 0),
        ("a SUCCEEDED OR a FAILED -> END a.ERROR_CODE", "stalls_if_stopped", 0, 1),
        ("a SUCCEEDED -> END", "stalls", 1, 1),
        ("b COMPLETED -> END", "invalid", 2, 2),
    ],
)
def test_verdicts_and_exit_codes(project, ending, verdict, code, strict_code):
    project.write("explode.py", "open('imported', 'w')")
    project.chain(chain("TRUE -> START a", ending))
    assert project.json("validate", code=code)["chains"][0]["verdict"] == verdict
    project.cli("validate", "chains/c.yaml", "--strict", code=strict_code)
    assert sorted(path.name for path in project.root.iterdir()) == ["chains", "explode.py"]


def test_a_stall_comes_with_its_trace(project):
    project.chain(
        chain("TRUE -> START a", "a SUCCEEDED -> START b", "a FAILED OR b SUCCEEDED -> END 1", steps="ab")
    )
    findings = project.json("validate", "c", code=1)["chains"][0]["findings"]
    trace = next(finding["trace"] for finding in findings if finding["code"] == "stall")
    assert [(event["step"], event["state"]) for event in trace] == [("a", "SUCCEEDED"), ("b", "FAILED")]


def test_no_budget_is_undecided_and_never_proved(project):
    project.chain(chain("TRUE -> START a", "a SUCCEEDED -> END"))
    assert project.json("validate", "--budget", 0, code=1)["chains"][0]["verdict"] == "undecided"


def test_wrong_settings_do_not_hide_what_is_wrong_with_the_chains(project):
    project.write("chainflow.yaml", "timezon: UTC")
    project.chain(chain("TRUE -> START b"))
    assert [result["file"] for result in project.json("validate", code=2)["chains"]] == [
        "chainflow.yaml",
        "chains/c.yaml",
    ]


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the published chains are not beside this checkout")
def test_published_chains_get_their_verdicts(project):
    cases = json.loads(PUBLISHED.read_text())
    for case in cases:
        project.chain(chain(*case["rules"], steps=case["steps"]), name=case["id"])
    found = {result["name"]: result["verdict"] for result in project.json("validate", code=2)["chains"]}
    assert found == {case["id"]: case["verdict"] for case in cases}


@pytest.mark.parametrize(
    ("step", "more", "message"),
    [
        ("{run: x}", "params: {day: {}, DAY: {}}", "'DAY' and 'day' would both reach steps as CHAINFLOW_PARAM_DAY. Rename one of them."),
        ("{run: x, exit_codes: {x: A}}", "", "a key of 'exit_codes' must be a whole number, but this is 'x'."),
        ("{wait: {file: f, timeout: 1h}}", "", "'timeout' belongs beside 'wait', not inside it. Move it out one level."),
        ("{wait: {file: f}, steady: 1m}", "", "'steady' belongs inside 'wait', not beside it. Write it like wait: {steady: ...}."),
        ("{run: x}", "properties: [a never starts]", "a property is {never_start: STEP, unless: CONDITION}, {never_together: [STEP, STEP]}, {if: CONDITION, then: CONDITION} or {ends_within: 4h}."),
    ],
)  # fmt: skip
def test_a_slip_in_a_key_is_told_in_our_own_words(project, step, more, message):
    project.chain(f"steps:\n  a: {step}\nrules: TRUE -> START a\n{more}")
    (finding,) = project.json("validate", code=2)["chains"][0]["findings"]
    assert finding["message"] == message


@pytest.mark.parametrize(
    ("job", "silence", "codes", "exit_code"),
    [
        ("{schedule: FREQ=DAILY}", "[]", [], 0),
        ("{schedule: FREQ=HOURLY}", "[]", ["shared-identity"], 0),
        ("{schedule: FREQ=HOURLY}", "shared-identity", [], 0),
        ("{trigger: {job: gone}}", "[]", ["bad-trigger"], 1),
    ],
)
def test_jobs_are_checked(project, job, silence, codes, exit_code):
    project.chain(f"""
        params: {{day: {{type: date, default: "{{{{ planned.date() }}}}"}}}}
        steps: {{a: {{run: x}}}}
        rules: [TRUE -> START a, a COMPLETED -> END a.ERROR_CODE]
        jobs: {{j: {job}}}
        silence: {silence}
    """)
    findings = project.json("validate", code=exit_code)["chains"][0]["findings"]
    assert [finding["code"] for finding in findings] == codes


def test_fix_says_that_it_leaves_a_script_alone(project):
    script = """
        BEGIN
          DBMS_SCHEDULER.CREATE_CHAIN('c');
          DBMS_SCHEDULER.DEFINE_CHAIN_STEP('c', 'a', 'p');
          DBMS_SCHEDULER.DEFINE_CHAIN_RULE('c', 'TRUE', 'START a');
          DBMS_SCHEDULER.DEFINE_CHAIN_RULE('c', 'a SUCCEEDED', 'END');
        END;
    """
    project.write("c.sql", script)
    before = (project.root / "c.sql").read_bytes()
    assert "--fix changes no Oracle script" in project.cli("validate", "--fix", "c.sql", code=1).stderr
    assert (project.root / "c.sql").read_bytes() == before


def test_run_proves_a_large_chain_without_loading_the_solver_itself(project):
    steps = ["a", *(f"idle{n}" for n in range(MOST_STEPS_PROVED_HERE))]
    project.write("explode.py", "def now(): pass")
    project.chain(chain("TRUE -> START a", "a SUCCEEDED OR a ERROR_CODE = 3 -> END", steps=steps))
    script = "import sys; from chainflow.cli import main\ntry: main()\nfinally: print('z3' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, "run", "c"], cwd=project.root, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "False")
    assert "the run can stall if 'a' fails" in done.stderr
