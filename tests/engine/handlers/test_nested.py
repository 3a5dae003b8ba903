from tests.project import GATE, states, step


def family(
    project,
    pay="",
    keys="",
    parent_end="inner COMPLETED -> END inner.ERROR_CODE",
    child_end="OTHERWISE -> END 42",
):
    project.chain(f"""
        params: {{day: {{default: monday}}}}
        steps:
          first: {{run: 'true'}}
          inner: {{chain: child, params: {{region: "{{{{ day }}}}-north"}}, {keys}}}
        rules: |
          TRUE -> START first
          first SUCCEEDED -> START inner
          {parent_end}
    """)
    project.chain(f"""
        params: {{day: {{}}, region: {{}}}}
        steps:
          pay: {{shell: 'echo "pay $CHAINFLOW_PARAM_DAY $CHAINFLOW_PARAM_REGION" >> ran; echo sum=5 > "$CHAINFLOW_OUTPUT"', {pay}}}
          book: {{shell: 'echo book >> ran; if [ -e hold ]; then {GATE}; fi; test ! -e fail'}}
        rules: |
          TRUE -> START pay
          pay SUCCEEDED -> START book
          book SUCCEEDED -> END
          {child_end}
    """, "child")  # fmt: skip


PAY = "pay monday monday-north"


def test_the_end_code_is_the_steps_code_and_a_restart_goes_on_inside(project):
    family(project)
    marker = project.write("fail", "")
    assert step(project.json("run", "c", code=1), "inner")["error_code"] == 42
    assert "chainflow restart 1" in project.cli("restart", 2, code=4).stderr
    marker.unlink()
    assert step(project.json("restart", 1), "inner")["output"] == {"pay": {"sum": "5"}}
    assert project.read("ran").splitlines() == [PAY, "book", "book"]


def test_starting_a_nested_run_over_is_referred_to_starting_its_parent_over(project):
    family(project)
    project.write("fail", "")
    project.cli("run", "c", code=1)
    assert "chainflow restart 1 --again" in project.cli("restart", 2, "--again", code=4).stderr
    assert "--again" not in project.cli("restart", 2, code=4).stderr


def test_a_retry_restarts_the_nested_chain(project):
    family(project, keys="retries: 1, retry_delay: 0s")
    project.write("fail", "")
    project.cli("run", "c", code=1)
    assert project.read("ran").splitlines() == [PAY, "book", "book"]


def test_once_holds_inside_a_nested_chain_that_is_forgotten(project):
    family(project, pay="once: true")
    marker = project.write("fail", "")
    project.cli("run", "c", code=1)
    assert "--redo inner.pay" in project.cli("restart", 1, "--from", "first", code=4).stderr
    project.cli("restart", 1, "--from", "first", "--assume", "inner.pay=SUCCEEDED", code=1)
    marker.unlink()
    project.cli("restart", 1, "--redo", "inner.pay")
    assert project.read("ran").splitlines() == [PAY, "book", "book", PAY, "book"]


def test_a_nested_stall_stalls_the_parent_and_is_repaired_from_it(project):
    family(project, child_end="")
    project.write("fail", "")
    assert states(project.json("run", "c", code=3))["inner"] == "STALLED"
    project.cli("alter", 1, "inner.book", "--state", "SUCCEEDED")
    assert project.json("resume", 1)["state"] == "SUCCEEDED"


def test_a_stalled_nested_chain_can_be_stopped_with_no_driver(project):
    family(project, child_end="")
    project.write("fail", "")
    project.cli("run", "c", code=3)
    assert states(project.json("stop", 1, "inner"))["inner"] == "STOPPED"
    assert project.json("resume", 1, code=1)["error_code"] == 1013


def test_a_timeout_stops_the_nested_run(project):
    family(project, keys="timeout: 0.5s")
    project.write("hold", "")
    assert project.json("run", "c", code=1)["error_code"] == 124
    assert project.json("show", 2)["state"] == "STOPPED"


def test_a_run_is_pinned_to_its_nested_chains_too(project):
    family(project, keys="pause_before: true")
    project.cli("run", "c", code=3)
    project.chain("not a chain", "child")
    project.cli("resume", 1)


def test_a_nested_chain_begins_from_nothing_when_its_parameters_change(project):
    family(project)
    marker = project.write("fail", "")
    project.cli("run", "c", code=1)
    marker.unlink()
    project.chain(project.read("chains/c.yaml").replace("-north", "-south"))
    project.cli("restart", 1)
    assert project.read("ran").splitlines() == [PAY, "book", "pay monday monday-south", "book"]


def test_what_was_to_be_redone_inside_outlasts_a_run_that_never_got_there(project):
    family(project)
    marker = project.write("fail", "")
    project.cli("run", "c", code=1)
    marker.unlink()
    family(project, keys="pause_before: true")
    project.cli("restart", 1, "--from", "inner.pay", code=3)
    family(project)
    project.cli("restart", 1)
    assert project.read("ran").splitlines() == [PAY, "book", PAY, "book"]


def test_a_serial_nested_chain_does_not_wait_for_its_own_parent(project):
    project.write(
        "chains/kid.yaml",
        "serial: true\nsteps: {s: {run: 'false'}}\nrules: ['TRUE -> START s', 'OTHERWISE -> END 1']",
    )
    project.chain(
        "steps: {a: {chain: kid}, b: {chain: kid}}\nrules: ['TRUE -> START a, b', 'OTHERWISE -> END 1']"
    )
    assert step(project.json("run", "c", code=1), "b")["error"].endswith(
        "chainflow restart 1, or chainflow abandon 1"
    )


def test_a_parents_otherwise_leaves_a_nested_pause_alone(project):
    family(project, pay="pause_before: true")
    project.chain(project.read("chains/c.yaml") + "  OTHERWISE -> END 9\n")
    project.cli("run", "c", code=3)
    project.cli("resume", 1)


def test_renaming_the_step_around_a_once_step_does_not_let_it_run_again(project):
    family(project, pay="once: true")
    project.write("fail", "")
    project.cli("run", "c", code=1)
    project.chain(project.read("chains/c.yaml").replace("inner", "renamed"))
    assert "--redo renamed.pay" in project.cli("restart", 1, code=4).stderr
