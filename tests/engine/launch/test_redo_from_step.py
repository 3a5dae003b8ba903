"""`--again --from STEP` redoes a part of a run that has succeeded, and every hint at it works as it is printed."""

import json
import shlex
from itertools import pairwise

import pytest

from tests.project import step

DAY = ("-p", "day=2020-03-01")
CODE = """
    import os

    def work(context):
        with open("ran", "a") as ran:
            print(context.step, context.idempotency_key, file=ran)
        if os.path.exists(f"fail.{context.step}"):
            raise ValueError("not yet")
        return {"file": f"{context.step}-of-run-{context.run_id}"}
"""
WORK = {"python": "m:work"}
NOTHING = {"run": "true", "skip": True}


def line(project, name="c", head="params: {day: {type: date}}", **steps):
    """A chain whose steps run one after another."""
    project.write("m.py", CODE)
    names = list(steps)
    rules = [f"TRUE -> START {names[0]}", f"{names[-1]} SUCCEEDED -> END", "OTHERWISE -> END 1"]
    rules += [f"{one} SUCCEEDED -> START {other}" for one, other in pairwise(names)]
    project.chain(f"{head}\nsteps: {json.dumps(steps)}\nrules: {json.dumps(rules)}", name)


def ran(project):
    return [entry.split()[0] for entry in project.read("ran").splitlines()]


def printed_command(text):
    return shlex.split(text.partition("chainflow ")[2].splitlines()[0])


def plans(project, *arguments):
    return {each["step"]: each["plan"] for each in project.json(*arguments, "--plan")["steps"]}


def test_it_keeps_the_earlier_outputs_and_is_new_work_to_those_that_it_calls(project):
    line(project, a=WORK, b=WORK, c={"shell": "echo $F >> used", "env": {"F": "{{ steps.a.output.file }}"}})
    project.cli("run", "c", *DAY)
    plan = project.cli("restart", 1, "--again", "--from", "b", "--plan").stdout
    assert plan.startswith("This would redo run 1 of c for day=2020-03-01 from b.")
    redo = project.json("restart", 1, "--again", "--from", "b")
    assert (ran(project), project.read("used").split()) == (["a", "b", "b"], ["a-of-run-1"] * 2)
    assert len(set(project.read("ran").splitlines())) == 3
    assert (redo["audit"][0]["operation"], redo["audit"][0]["info"]) == ("AGAIN", "of run 1 --from b")


@pytest.mark.parametrize("again", [[], ["--again", "--from", "b"]])
def test_a_redo_that_fails_is_finished_by_a_restart_or_by_the_same_command(project, again):
    line(project, a=WORK, b=WORK)
    project.cli("run", "c", *DAY)
    marker = project.write("fail.b", "")
    project.cli("restart", 1, "--again", "--from", "b", code=1)
    marker.unlink()
    project.cli("restart", 1, *again)
    assert ran(project) == ["a", "b", "b", "b"]


@pytest.mark.parametrize(
    ("asked", "hint"),
    [
        (["restart", 1, "--from", "b"], "from b on, keeping the earlier results, add --again\n"),
        (["restart", 1, "--redo", "b"], "add --again --from b\n"),
        (["run", "c", *DAY, "--start-at", "b"], "add --again --from b, and leave out --start-at\n"),
        (["restart", 1], "To redo it from nothing, add --again\n"),
    ],
)
def test_the_refusal_of_a_success_says_what_to_add(project, asked, hint):
    line(project, a=NOTHING, b=NOTHING)
    project.cli("run", "c", *DAY)
    assert project.cli(*asked, code=4).stderr.endswith(hint)


def test_start_at_warns_that_it_drops_the_outputs(project):
    line(project, a=NOTHING, b=NOTHING)
    project.cli("run", "c", *DAY)
    said = project.cli("run", "c", *DAY, "--again", "--start-at", "b", "--plan").stderr
    assert "To keep them, write --from b in its place" in said


def test_a_chain_whose_every_start_is_new_is_referred_to_its_latest_run(project):
    line(project, head="", a=NOTHING, b=NOTHING)
    project.cli("run", "c")
    command = printed_command(project.cli("run", "c", "--again", "--from", "b", code=2).stderr)
    assert step(project.json(*command), "a")["kept_from"] == 1


def test_a_nested_step_is_redone_through_the_outermost_run(project):
    line(project, "inner", x=WORK, y=WORK)
    line(project, a=WORK, sub={"chain": "inner"}, z=WORK)
    project.cli("run", "c", *DAY)
    command = printed_command(project.cli("restart", 2, "--from", "y", code=4).stderr)
    assert command == ["restart", "1", "--again", "--from", "sub.y"]
    assert step(project.json(*command), "sub")["output"]["x"] == {"file": "x-of-run-2"}
    assert ran(project) == ["a", "x", "y", "z", "y", "z"]


def test_what_a_purge_has_taken_cannot_be_kept(project):
    line(project, "inner", x=NOTHING, y=NOTHING)
    line(project, sub={"chain": "inner"}, z=NOTHING)
    project.cli("run", "c", *DAY)
    project.cli("restart", 1, "--again", "--from", "z")
    project.sql("UPDATE runs SET ended_at = '2020-01-01 00:00:00.000000' WHERE id < 3")
    project.cli("db", "purge", "--older-than", "1d")
    assert "name sub itself" in project.cli("restart", 3, "--again", "--from", "sub.y", code=4).stderr
    project.cli("restart", 3, "--again", "--from", "sub")
    project.cli("db", "purge", "--older-than", "1ms")
    said = project.cli("run", "c", *DAY, "--again", "--from", "z", code=4).stderr
    assert said.endswith("Its results have been purged. To redo it from nothing, leave out --from\n")


def test_a_once_step_before_it_is_kept_and_one_after_it_must_be_named(project):
    uses_it = {"shell": "echo $F >> used", "env": {"F": "{{ steps.pay.output.file }}"}}
    line(project, a=NOTHING, pay=WORK | {"once": True}, book=uses_it)
    project.cli("run", "c", *DAY)
    project.cli("restart", 1, "--again", "--from", "book")
    assert "pay is marked 'once'" in project.cli("restart", 1, "--again", "--from", "a", code=4).stderr
    project.cli("restart", 1, "--again", "--from", "a", "--assume", "pay=SUCCEEDED")
    project.cli("restart", 1, "--again", "--assume", "pay=SUCCEEDED")
    assert (ran(project), project.read("used").split()) == (["pay"], ["pay-of-run-1"] * 4)


def test_a_failure_that_the_run_went_on_from_is_kept_and_a_timer_that_it_cut_off_is_set_anew(project):
    project.chain("""
        steps: {extra: {run: 'echo {{ 1 // 0 }}'}, main: {run: 'true', skip: true}, timer: {wait: {event: never}}}
        rules:
          - TRUE -> START extra, main, timer
          - extra COMPLETED AND main SUCCEEDED -> END
          - timer COMPLETED OR main FAILED -> END 1
    """)
    project.cli("run", "c")
    redo = ("restart", 1, "--again", "--from", "main")
    assert plans(project, *redo) == {"extra": "kept", "main": "redone", "timer": "redone"}
    project.cli(*redo)


def test_it_resets_a_start_limit_but_a_chain_that_is_not_restartable_begins_from_nothing(project):
    line(project, head="start_limit: 1", a=NOTHING, b=NOTHING)
    project.cli("run", "c")
    project.cli("restart", 1, "--again", "--from", "b")
    line(project, head="restartable: false", a=NOTHING, b=NOTHING)
    said = project.cli("restart", 1, "--again", "--from", "b", code=4).stderr
    assert said.endswith("To begin from nothing, leave out --from.\n")


def test_every_part_of_a_chunk_step_reads_from_the_top_and_inserts_are_warned_of(project):
    project.write("chainflow.yaml", "connections: {db: 'sqlite:///d.db'}")
    for table in ("src", "keyed"):
        project.sql(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, n INTEGER)", "d.db")
    project.sql("CREATE TABLE plain (id INTEGER, n INTEGER)", "d.db")
    project.sql("INSERT INTO src VALUES (1, 0), (2, 0), (3, 0), (4, 0)", "d.db")
    read = {"table": "src", "key": "id", "connection": "db"}
    line(
        project,
        insert={"chunk": {"read": read, "write": {"table": "plain", "connection": "db"}}},
        upsert={
            "chunk": {
                "read": read,
                "write": {"table": "keyed", "connection": "db", "upsert_on": ["id"]},
                "size": 1,
            },
            "partition": {"ranges": read | {"parts": 2}},
        },
    )
    project.cli("run", "c", *DAY)
    project.sql("UPDATE src SET n = 1", "d.db")
    assert "twice" not in project.cli("restart", 1, "--again", "--from", "upsert").stderr
    assert project.sql("SELECT sum(n), (SELECT count(*) FROM plain) FROM keyed", "d.db") == [(4, 4)]
    said = project.cli("restart", 1, "--again", "--from", "insert", "--plan").stderr
    assert "its 4 rows from before will be in plain twice" in said
