import os
import subprocess
import sys

import pytest

from tests.project import states

CHAIN = """
    params: {day: {default: one}}
    steps:
      first: {shell: "echo first >> ledger"}
      bystander: {shell: "echo $$ > bystander.pid; until [ -e go ]; do sleep 0.05; done; echo bystander >> ledger"}
      fill: {python: "disk:fill", once: true}
    rules: |
      TRUE -> START first, bystander
      first SUCCEEDED -> START fill
      ALL(bystander, fill) SUCCEEDED -> END
      OTHERWISE -> END 1
"""
FILL = """
    import contextlib, os, resource, time, psutil

    def fill():
        with open("ledger", "a") as ledger:
            print("fill", file=ledger)
        while not os.path.exists("bystander.pid") or not os.path.getsize("bystander.pid"):
            time.sleep(0.02)
        if os.path.ismount(".chainflow"):
            with contextlib.suppress(OSError), open(".chainflow/ballast", "wb", buffering=0) as ballast:
                while True:
                    ballast.write(bytes(4096))
        else:
            driver = psutil.Process().parent().ppid()
            resource.prlimit(driver, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        print("this finds no room in the log")
"""
# The small disk is seen only by this script, and goes with it. So the store is copied out at the end.
STORY = """
    "$PYTHON" -m chainflow db upgrade > /dev/null
    [ "$COMMAND" != scheduler ] || "$PYTHON" -m chainflow run c --detach > /dev/null 2>&1
    { "$PYTHON" -m chainflow $COMMAND 2>&1 & echo $! > driver.pid; wait $!; echo "exit $?"; } | cat > said &
    until grep -qs -e "The disk is full" -e "^exit" said; do sleep 0.05; done
    touch go
    until grep -q bystander ledger || grep -q "^exit" said; do sleep 0.05; done
    rm -f .chainflow/ballast
    prlimit --pid "$(cat driver.pid)" --fsize=unlimited
    if [ "$COMMAND" = scheduler ]; then
        until grep -q -e "run 1 of c [A-Z]" -e "^exit" said; do sleep 0.05; done
        kill "$(cat driver.pid)"
    fi
    wait
    cp -r .chainflow copy
"""
MOUNT = "mount -t tmpfs -o size=2m small .chainflow"


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit or a mount namespace")
@pytest.mark.parametrize(
    ("disk", "driver"),
    [
        ("a small file system", "run c"),
        ("a small file system", "scheduler"),
        ("a limit on file size", "run c"),
    ],
)
@pytest.mark.slow
def test_steps_go_on_while_the_disk_is_full_and_are_recorded_once_there_is_room(project, disk, driver):
    project.chain(CHAIN)
    project.write("disk.py", FILL)
    project.folder.state.mkdir()
    command = ["sh", "-c", STORY]
    if disk == "a small file system":
        if subprocess.run(f"unshare -rm {MOUNT}", shell=True, capture_output=True).returncode:
            pytest.skip("this user may not make a mount namespace")
        command = ["unshare", "-rm", "sh", "-c", f"{MOUNT} || exit\n{STORY}"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHON": sys.executable, "COMMAND": driver})

    said = project.read("said")
    assert "The disk is full" in said
    assert "the store answers again" in said
    assert "Traceback" not in said
    assert said.endswith("exit 0\n")
    assert project.sql("PRAGMA integrity_check", "copy/state.db") == [("ok",)]
    assert set(states(project.json("show", 1, "--db", "copy/state.db")).values()) == {"SUCCEEDED"}
    assert project.read("ledger") == "first\nfill\nbystander\n"
