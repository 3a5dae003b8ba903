import pytest

from tests.project import GATE

CHAIN = """
    steps:
      greet: {program: hello}
      fail: {shell: "seq 5; exit 2"}
    rules: |
      TRUE -> START greet   # first
      greet COMPLETED -> START fail
      fail COMPLETED -> END fail.ERROR_CODE
    jobs:
      daily: {schedule: "0 2 * * *", timezone: UTC}
"""


@pytest.fixture
def ran(project):
    project.write("chainflow.yaml", "programs: {hello: {run: echo hello}}")
    project.chain(CHAIN)
    project.cli("run", "c", code=1)
    return project


def test_a_dbas_queries_work(ran):
    assert ran.sql(
        'SELECT JOB_SUBNAME, STATUS, "ERROR#" FROM USER_SCHEDULER_JOB_RUN_DETAILS ORDER BY LOG_ID'
    ) == [
        ("greet", "SUCCEEDED", 0),
        ("fail", "FAILED", 2),
        (None, "FAILED", 2),
    ]
    ((opening,),) = ran.sql("SELECT log_id FROM user_scheduler_job_log WHERE operation = 'CHAIN_START'")
    info = ran.sql("SELECT additional_info FROM user_scheduler_job_run_details WHERE job_subname = 'fail'")
    assert info == [(f'CHAIN_LOG_ID="{opening}",STEP_NAME="fail",exited with code 2',)]
    assert ran.sql("SELECT condition, action, comments FROM user_scheduler_chain_rules")[0] == (
        "TRUE",
        "START greet",
        "first",
    )
    assert ran.sql("SELECT step_name, program_name FROM user_scheduler_chain_steps") == [
        ("greet", "hello"),
        ("fail", None),
    ]
    assert ran.sql("SELECT number_of_rules, number_of_steps, enabled FROM user_scheduler_chains") == [
        (3, 2, "TRUE")
    ]
    assert ran.sql("SELECT job_name, job_action, state FROM user_scheduler_jobs") == [
        ("daily", "c", "SCHEDULED")
    ]
    assert ran.sql("SELECT program_type, program_action FROM user_scheduler_programs") == [
        ("EXECUTABLE", "echo hello")
    ]
    assert ran.sql("SELECT * FROM user_scheduler_running_chains") == []


def test_views_follow_the_files_without_a_run(project):
    project.one_step({"run": "true"})
    assert [row["verdict"] for row in project.json("view", "chains")] == ["proved"]
    project.chain("steps: {}")
    assert [row["verdict"] for row in project.json("view", "USER_SCHEDULER_CHAINS")] == ["invalid"]
    (project.root / "chains/c.yaml").unlink()
    project.write("chainflow.yaml", "")
    assert project.json("view", "chains") == []


def test_a_view_can_be_filtered_and_cut(ran):
    rows = ran.json("view", "job-run-details", "--where", "STATUS=failed", "--where", "run_id=1")
    assert [row["job_subname"] for row in rows] == ["fail", None]
    assert [row["operation"] for row in ran.json("view", "job-log", "--limit", 1)] == ["CHAIN_RUN"]
    assert ran.json("view", "jobs", "--where", "job_name=' OR 1=1 --") == []


def test_wrong_names_get_the_nearest_right_one(ran):
    assert (
        ran.cli("view", "running", code=2).stderr
        == "error: there is no view 'running'. Did you mean 'running-chains'?\n"
    )
    assert ran.cli("show", 7, code=2).stderr == "error: there is no run 7. The latest is 1.\n"
    assert (
        ran.cli("logs", 1, "gret", code=2).stderr
        == "error: in run 1, there is no step 'gret'. Did you mean 'greet'?\n"
    )


def test_logs_whole_tailed_and_as_json(ran):
    assert (
        ran.cli("logs", "last").stdout
        == "==> greet, attempt 1 <==\nhello\n==> fail, attempt 1 <==\n1\n2\n3\n4\n5\n"
    )
    assert ran.cli("logs", 1, "FAIL", "--tail", 2).stdout == "4\n5\n"
    assert ran.json("logs", 1, "greet") == [{"step": "greet", "attempt": 1, "text": "hello\n"}]


def test_follow_prints_as_the_step_does_and_ends_with_it(project):
    project.one_step({"shell": f"echo before; {GATE}; echo after"})
    project.spawn("run", "c")
    project.pid_of("s")
    follower = project.spawn("logs", 1, "s", "--follow")
    assert follower.stdout.readline() == "before\n"
    assert project.json("status")["running"][0]["active_steps"] == ["s"]
    project.write("go", "")
    assert (follower.stdout.read(), follower.wait()) == ("after\n", 0)


def test_status_says_that_no_scheduler_runs(ran):
    text = ran.cli("status").stdout
    assert text.startswith("No scheduler is running")
    assert "02:00:00 UTC" in text


def test_looking_outside_a_workspace_leaves_nothing_behind(project):
    assert "chainflow init" in project.cli("status", code=2).stderr
    assert not (project.root / ".chainflow").exists()
