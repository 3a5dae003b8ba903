import dataclasses
import re
import signal
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest

import chainflow
from tests.project import GATE, eventually, is_gone

LOAD = """
    params: {day: {type: date, default: "2026-01-31"}}
    steps:
      extract: {python: "work:extract"}
      pay: {shell: "echo paid >> ledger; test -e funds", once: true}
      alert: {shell: "true"}
    rules: |
      TRUE -> START extract
      extract SUCCEEDED AND extract EXIT_STATUS = 'NO_DATA' -> END
      extract SUCCEEDED -> START pay
      pay SUCCEEDED -> END
      ANY(extract, pay) FAILED -> START alert
      alert COMPLETED -> END 7
    jobs:
      nightly: {schedule: FREQ=DAILY, params: {day: "2026-02-01"}}
"""
WORK = """
    def extract(context):
        context.counters["read"] += 3
        return {"weekday": context.params["day"].isoweekday()}
"""


@pytest.fixture
def load(project):
    project.write("work.py", WORK)
    return project.chain(LOAD, "load")


def script(project, text, **options):
    file = project.write("script.py", text)
    return subprocess.Popen([sys.executable, file], stdout=subprocess.PIPE, text=True, **options)


def test_importing_the_package_imports_nothing_else_of_it(project):
    text = """
        import sys, typing
        before = set(sys.modules)
        import chainflow
        print(*set(sys.modules) - before)
    """
    assert script(project, text).communicate()[0].split() == ["chainflow"]


def test_every_exported_name_exists_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8")
    for name in chainflow.__all__:
        assert getattr(chainflow, name).__name__ == name
        assert re.search(rf"`{name}\b", manual), name
    for member in dir(chainflow.StepContext):
        assert member.startswith("_") or f"`{member}" in manual, member
    with pytest.raises(AttributeError, match="no attribute 'rnu'"):
        chainflow.rnu  # noqa: B018


def test_load_describes_a_chain_that_can_then_be_used_from_anywhere(project, load, monkeypatch, tmp_path):
    chain = chainflow.load("load")
    assert chain == chainflow.load(load)
    assert (chain.steps, chain.params, chain.jobs) == (("extract", "pay", "alert"), ("day",), ("nightly",))
    project.write("funds", "")
    monkeypatch.chdir(tmp_path)
    assert chainflow.run(chain).ok
    assert project.read("ledger") == "paid\n"
    with pytest.raises(dataclasses.FrozenInstanceError):
        chain.name = "other"


def test_a_wrong_file_is_an_error_to_load_and_a_finding_to_validate(project):
    project.chain("steps: {a: {run: x}}\nrules:\n- TRUE -> START b")
    with pytest.raises(chainflow.BadInput, match=r"chains/c.yaml:3"):
        chainflow.load("c")
    result = chainflow.validate("c")
    assert (result.ok, result.verdict) == (False, "invalid")
    assert (result.findings[0].file, result.findings[0].line) == ("chains/c.yaml", 3)
    with pytest.raises(chainflow.BadInput, match="no chain or job 'nothing'"):
        chainflow.validate("nothing")


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("ending", ["COMPLETED -> END", "SUCCEEDED -> END", "SUCCEEDED OR a FAILED -> END"])
def test_validate_agrees_with_the_command(project, ending, strict):
    project.chain(f"steps: {{a: {{run: 'true'}}}}\nrules: ['TRUE -> START a', 'a {ending}']")
    result = chainflow.validate("c", strict=strict)
    (told,) = project.json("validate", *["--strict"] * strict, code=0 if result.ok else 1)["chains"]
    assert result.verdict == told["verdict"]
    assert [(f.code, list(f.fix)) for f in result.findings] == [
        (f["code"], f["fix"]) for f in told["findings"]
    ]


def test_wrong_settings_fail_a_validation(project, load):
    project.write("chainflow.yaml", "timezone: Mars/Base")
    result = chainflow.validate("load")
    assert (result.ok, result.verdict, result.findings[0].file) == (False, "invalid", "chainflow.yaml")


def test_simulate_follows_each_path_and_executes_nothing(project, load):
    assert chainflow.simulate("load").started == ("extract", "pay")
    assert chainflow.simulate("load", exit_status={"extract": "NO_DATA"}).started == ("extract",)
    failed = chainflow.simulate("load", fail={"pay": 3})
    assert (failed.state, failed.error_code, failed.steps["pay"].error_code) == ("FAILED", 7, 3)
    assert chainflow.simulate("load", fail="extract").started == ("extract", "alert")
    assert chainflow.simulate("load", stop=["pay"]).state == "CHAIN_STALLED"
    with pytest.raises(chainflow.BadInput, match="Did you mean 'pay'"):
        chainflow.simulate("load", fail="pya")
    assert sorted(file.name for file in project.root.iterdir()) == ["chains", "work.py"]


def test_a_failure_is_a_result_and_a_restart_keeps_what_succeeded(project, load):
    first = chainflow.run("load", params={"day": date(2026, 3, 2)})
    assert (first.ok, first.state, first.error_code) == (False, "FAILED", 7)
    assert first.steps["extract"] == chainflow.StepResult(
        state="SUCCEEDED", error_code=0, exit_status="COMPLETED", output={"weekday": 1}, counters={"read": 3}
    )
    with pytest.raises(chainflow.Refused, match="pay is marked 'once'"):
        chainflow.restart(first.id)
    project.write("funds", "")
    second = chainflow.restart(first.id, redo="pay", reason="the bank had not booked it")
    assert second.ok
    assert [name for name, step in second.steps.items() if step.kept] == ["extract"]
    assert "the bank had not booked it" in project.cli("show", second.id).stdout
    with pytest.raises(chainflow.Refused, match="already succeeded"):
        chainflow.run("load", params={"day": "2026-03-02"})


def test_a_job_can_be_run_against_another_store(project, load, tmp_path):
    first = chainflow.run("nightly", db=tmp_path / "other.db")
    assert first.steps["extract"].output == {"weekday": 7}
    assert chainflow.restart(first.id, db=tmp_path / "other.db", assume={"pay": "SUCCEEDED"}).ok
    assert not (project.root / ".chainflow/state.db").exists()


@pytest.mark.parametrize("params", [{"day": None}, {"day": ["2026-01-01"]}, {"day": "soon"}, {"dya": 1}])
def test_a_wrong_parameter_is_refused(project, load, params):
    with pytest.raises(chainflow.BadInput, match="parameter"):
        chainflow.run("load", params=params)


@pytest.mark.slow
def test_threads_of_a_script_with_no_main_guard_run_chains_on_new_stores(project, load):
    project.write("funds", "")
    text = """
        from concurrent.futures import ThreadPoolExecutor
        import chainflow

        def one(day):
            return chainflow.run("load", params={"day": f"2026-01-0{day}"}, db=f"{day % 3}.db").state

        print("began")
        with ThreadPoolExecutor(6) as pool:
            print(*pool.map(one, range(1, 7)))
    """
    assert script(project, text).communicate()[0].split() == ["began", *["SUCCEEDED"] * 6]
    assert project.read("ledger") == "paid\n" * 6


def test_ctrl_c_stops_the_run_and_then_reaches_the_script(project):
    project.one_step({"shell": GATE})
    text = """
        import signal, chainflow
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            chainflow.run("c")
        except KeyboardInterrupt:
            print("interrupted")
    """
    process = script(project, text)
    pid = project.pid_of("s")
    process.send_signal(signal.SIGINT)
    assert process.communicate()[0] == "interrupted\n"
    assert is_gone(pid)
    assert project.json("show", 1)["state"] == "STOPPED"


def test_a_job_that_was_loaded_keeps_its_parameters(project):
    project.chain("""
        params: {region: {default: none}}
        steps: {s: {shell: 'echo $CHAINFLOW_PARAM_REGION > ran'}}
        rules: ['TRUE -> START s', "s SUCCEEDED AND :region = 'north' -> END", 'OTHERWISE -> END 5']
        jobs: {northern: {schedule: '@daily', params: {region: north}}}
    """)
    job = chainflow.load("northern")
    assert (job.name, job.job, chainflow.load("c").job) == ("c", "northern", None)
    assert (chainflow.simulate(job).state, chainflow.simulate("c").state) == ("SUCCEEDED", "FAILED")
    assert chainflow.run(job).ok
    assert project.read("ran") == "north\n"


def test_a_run_is_started_looked_up_sent_an_event_and_stopped(project):
    project.chain("""
        steps: {a: {wait: {event: go, key: "7"}}, b: {wait: {event: never}}}
        rules: [TRUE -> START a, a COMPLETED -> START b, b COMPLETED -> END]
    """)
    started = chainflow.start("c")
    try:
        assert (started.state, started.ok, started.error_code) == ("RUNNING", False, None)
        chainflow.send_event("go", key="7", data={"rows": 3})
        output = eventually(lambda: chainflow.get_run(started.id).steps["a"].output)
        assert output["payload"] == {"rows": 3}
    finally:
        assert chainflow.stop(started.id, reason="enough").state == "STOPPED"
    with pytest.raises(chainflow.Refused, match="is over"):
        chainflow.stop(started.id)
    with pytest.raises(chainflow.BadInput):
        chainflow.get_run(99)


def test_steps_are_read_with_their_programs_and_defaults(project):
    project.write(
        "chainflow.yaml", "programs: {p: {run: 'true', retries: 2}}\ndefaults: {step: {timeout: 1h}}"
    )
    project.one_step({"program": "p"})
    chain = chainflow.load("c")
    assert chain.step_definitions == {
        "s": chainflow.StepDefinition(
            kind="run", timeout=timedelta(hours=1), retries=2, once=False, pool=None
        )
    }
    assert chain in {chainflow.load("c")}


def test_a_steps_function_is_called_with_a_context_for_tests(project):
    def total(context):
        with context.connection("dwh").connect() as db:
            context.counters["read"] += db.exec_driver_sql("SELECT 2").scalar()
        context.step_context["day"] = context.output_of("Extract")["day"]
        context.progress(1, 1)
        context.save()
        return context.params["rate"] * context.attempt

    context = chainflow.StepContext.for_test(
        params={"rate": 3},
        outputs={"extract": {"day": date(2026, 1, 31)}},
        connections={"dwh": "sqlite://"},
        attempt=2,
    )
    assert (total(context), context.step_context, context.counters) == (6, {"day": "2026-01-31"}, {"read": 2})
    assert not context.stop_requested
    with pytest.raises(chainflow.StepFailed, match="no output for 'load'"):
        context.output_of("load")
    assert not project.folder.state.exists()
