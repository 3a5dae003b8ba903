import textwrap

import pytest

from tests.project import eventually, step


def function(project, body, **keys):
    project.write(
        "m.py", "import os, pathlib, time\ndef f(context):\n" + textwrap.indent(textwrap.dedent(body), "    ")
    )
    project.one_step({"python": "m:f", **keys})


def test_outputs_the_run_context_and_the_exit_status_reach_later_steps(project):
    project.write("m.py", """
        def a(context):
            context.run_context["batch"] = 7
            context.counters["read"] += 3
            context.exit_status = "no_data"
            return {"day": context.planned.date().replace(2026, 1, 2)}
        def c(context):
            return [context.output_of("A"), context.output_of("b"), context.run_context]
    """)  # fmt: skip
    project.chain("""
        steps:
          a: {python: "m:a"}
          b:
            shell: printf 'day=%s\\nrun_context.seen=%s\\n' "$DAY" "$CHAINFLOW_RUN_CONTEXT" > "$CHAINFLOW_OUTPUT"; exit 4
            env: {DAY: "{{ steps.a.output.day }}/{{ run.context.batch }}"}
            exit_codes: {4: COMPLETED_WITH_WARNINGS}
          c: {python: "m:c"}
        rules: |
          TRUE -> START a
          a EXIT_STATUS = 'NO_DATA' -> START b
          b EXIT_STATUS = 'COMPLETED_WITH_WARNINGS' -> START c
          c SUCCEEDED -> END
          OTHERWISE -> END 1
    """)
    report = project.json("run", "c")
    assert step(report, "c")["output"] == [{"day": "2026-01-02"}, {"day": "2026-01-02/7"}, {"batch": 7, "seen": '{"batch": 7}'}]  # fmt: skip
    assert (step(report, "a")["counters"]["read"], step(report, "b")["error_code"]) == (3, 0)


def test_a_saved_context_survives_the_death_of_the_step_and_an_unsaved_one_its_failure(project):
    function(project, """
        seen = context.step_context.setdefault("seen", [])
        seen.append(len(seen))
        if len(seen) == 1:
            context.save()
            seen.append("lost")
            os._exit(3)
        assert len(seen) == 3
        return seen
    """, retries=1, retry_delay=0)  # fmt: skip
    project.cli("run", "c", code=1)
    assert step(project.json("restart", 1), "s")["output"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("context.step_context['x'] = 'x' * 70000", "the step context is 70,009 bytes as JSON, over the limit of 65,536."),
        ("context.run_context['x'] = object(); context.save()", "the run context cannot be stored: it holds a object."),
        ("return list(range(20000))", "the output is 128,890 bytes as JSON"),
        ("context.output_of('s')", "s is RUNNING, so it has no output yet."),
    ],
)  # fmt: skip
def test_what_cannot_be_kept_is_refused_clearly(project, body, error):
    function(project, body)
    assert step(project.json("run", "c", code=1), "s")["error"].startswith(error)


def test_a_step_that_watches_the_stop_flag_finishes_in_its_own_way(project):
    function(project, """
        while not context.stop_requested:
            context.progress(1, 4)
            time.sleep(0.01)
        context.step_context["tidy"] = True
    """)  # fmt: skip
    runner = project.spawn("run", "c")
    runner.stderr.readline()
    eventually(lambda: "25%" in project.cli("show", 1).stdout)
    assert step(project.json("stop", 1), "s")["state"] == "STOPPED"
    assert project.sql("SELECT context FROM run_steps") == [('{"tidy": true}',)]


def test_counters_and_the_latest_progress_show_while_the_step_calls_nothing(project):
    function(project, """
        context.counters["volume"] = 4321
        while not os.path.exists("more"):
            time.sleep(0.01)
        context.progress(1, 4)
        context.progress(3, 4)
        time.sleep(60)
    """)  # fmt: skip
    project.spawn("run", "c").stderr.readline()
    eventually(lambda: project.sql("SELECT 1 FROM run_steps WHERE counters LIKE '%4321%'"))
    project.write("more", "")
    eventually(lambda: "75%" in project.cli("show", 1).stdout)
    assert step(project.json("stop", 1), "s")["state"] == "STOPPED"


def test_reporting_counters_costs_no_new_process_and_adds_no_thread_that_a_step_can_see(project):
    project.write("work.py", """
        import os, threading, time
        def first(context):
            context.counters["read"] = 5
            time.sleep(0.3)
            context.counters["read"] = 6
            return os.getpid()
        def second(context):
            time.sleep(0.1)
            return [os.getpid(), threading.active_count()]
    """)  # fmt: skip
    project.chain("""
        steps: {a: {python: "work:first"}, b: {python: "work:second"}}
        rules: [TRUE -> START a, a COMPLETED -> START b, b COMPLETED -> END]
    """)
    first, second = project.json("run", "c")["steps"]
    assert second["output"] == [first["output"], 1]


def test_a_command_reports_while_it_runs_and_gets_its_context_back(project):
    script = 'test "$CHAINFLOW_STEP_CONTEXT" = \'{"row": "5"}\' && exit; printf "step_context.row=5\\nprogress=1/2\\n" > "$CHAINFLOW_OUTPUT"; sleep 60'
    project.one_step({"shell": script})
    runner = project.spawn("run", "c")
    runner.stderr.readline()
    eventually(lambda: "50%" in project.cli("show", 1).stdout)
    runner.kill()
    runner.wait()
    project.cli("restart", 1)


@pytest.mark.parametrize(
    ("content", "code", "told"),
    [
        ('{"rows": 3, "exit_status": "X"}', 0, {"rows": 3}),
        ("\ufeffa = b=c\r\n\r\n", 0, {"a": " b=c"}),
        ("just words", 1, None),
    ],
)
def test_the_output_file_is_json_or_lines(project, content, code, told):
    project.one_step({"shell": 'printf %s "$TEXT" > "$CHAINFLOW_OUTPUT"', "env": {"TEXT": content}})
    assert step(project.json("run", "c", code=code), "s")["output"] == told


def test_a_disabled_program_fails_its_step(project):
    project.write("chainflow.yaml", "programs: {p: {run: 'true', enabled: false}}")
    project.one_step({"program": "p"})
    assert project.json("run", "c", code=1)["error_code"] == 27367
