import hashlib
from datetime import timedelta

import psutil

from chainflow.engine.handlers.file_watch import FileWatch
from tests.engine.bench import NOON
from tests.project import eventually, step


def test_files_have_arrived_once_they_are_large_enough_and_steady(tmp_path):
    watch = FileWatch(tmp_path, "*.csv", min_size=2, steady=timedelta(seconds=30))

    def seen(seconds):
        return [each.path for each in watch.arrived_files(NOON + timedelta(seconds=seconds))]

    (tmp_path / "a.csv").write_text("1")
    assert seen(0) == seen(60) == []
    (tmp_path / "a.csv").write_text("12")
    assert seen(61) == seen(90) == []
    (tmp_path / "b.csv").write_text("12")
    assert seen(91) == []
    assert seen(121) == ["a.csv", "b.csv"]


def waiting(project, *arguments):
    runner = project.spawn("run", "c", *arguments)
    eventually(lambda: "waits for" in runner.stderr.readline())
    return runner


def test_a_file_wait_takes_no_process_and_records_what_matched(project):
    project.one_step(
        {"wait": {"file": "in/{{ name }}*.csv", "poll": "0.05s"}}, "params: {name: {default: sales}}"
    )
    runner = waiting(project)
    assert not psutil.Process(runner.pid).children()
    project.write("half", "1,2\n").rename(project.write("in/x", "").with_name("sales-1.csv"))
    assert runner.wait() == 0
    file = {"path": "in/sales-1.csv", "size": 4, "sha256": hashlib.sha256(b"1,2\n").hexdigest()}
    assert step(project.json("show", 1), "s")["output"] == file | {"files": [file]}


def test_an_event_is_kept_until_a_wait_with_its_key_takes_it_and_is_taken_once(project):
    project.one_step(
        {"wait": {"event": "approved", "key": "{{ day }}"}, "timeout": "0.3s"}, "params: {day: {}}"
    )
    project.cli("event", "approved", "--key", "monday", "--data", "by=finance")
    assert project.json("run", "c", "-p", "day=tuesday", code=1)["error_code"] == 124
    assert step(project.json("run", "c", "-p", "day=monday"), "s")["output"]["payload"] == {"by": "finance"}
    project.cli("run", "c", "-p", "day=monday", "--again", code=1)


def test_a_wait_outlives_a_crash_and_can_be_stopped(project):
    project.one_step({"wait": {"event": "go"}})
    runner = waiting(project)
    runner.kill()
    runner.wait()
    assert project.json("show", 1)["state"] == "DEAD"
    resumer = project.spawn("resume", 1)
    eventually(lambda: project.json("show", 1)["state"] == "RUNNING")
    project.cli("event", "go")
    assert resumer.wait() == 0
    waiting(project)
    assert step(project.json("stop", 2, "s"), "s")["state"] == "STOPPED"


def test_brackets_in_a_files_name_match_themselves_first(tmp_path):
    for name in ("sales E.csv", "sales [EU].csv", "sales [EU] 2.csv"):
        (tmp_path / name).write_text("1")

    def seen(pattern):
        return [each.path for each in FileWatch(tmp_path, pattern).arrived_files(NOON)]

    assert seen("sales [EU].csv") == ["sales [EU].csv", "sales E.csv"]
    assert seen("sales [EU] *.csv") == ["sales [EU] 2.csv"]
    assert seen("sales [DE].csv") == ["sales E.csv"]
