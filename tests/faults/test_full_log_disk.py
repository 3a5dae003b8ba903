import json
import os
import subprocess
import sys

import pytest

from tests.project import states, step

CHAIN = """
    steps:
      flood: {shell: 'yes | head -c 5000000; echo the last word; echo rows=1 >> "$CHAINFLOW_OUTPUT"'}
      fill: {shell: "cat /dev/zero > .chainflow/logs/ballast 2> /dev/null; true"}
      command: {shell: 'set -e; echo hello; echo rows=2 >> "$CHAINFLOW_OUTPUT"'}
      function: {python: "work:talk"}
    rules: |
      TRUE -> START flood
      flood SUCCEEDED -> START fill
      fill SUCCEEDED -> START command, function
      ALL(command, function) SUCCEEDED -> END
      OTHERWISE -> END 1
"""
# The small disk is seen only by this script, and goes with it.
MOUNT = "mount -t tmpfs -o size=2m small .chainflow/logs"
STORY = f"""
    {MOUNT} || exit
    "$PYTHON" -m chainflow run c --format json > report.json
    cp .chainflow/logs/*/flood.1.log .
"""


def test_steps_succeed_on_a_full_log_disk_and_say_what_their_logs_lack(project):
    project.chain(CHAIN)
    project.write("work.py", "def talk():\n    print('x' * 999)\n    return 3")
    project.folder.logs.mkdir(parents=True)
    if subprocess.run(f"unshare -rm {MOUNT}", shell=True, capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")
    subprocess.run(
        ["unshare", "-rm", "sh", "-c", STORY], check=True, env=os.environ | {"PYTHON": sys.executable}
    )

    report = json.loads(project.read("report.json"))
    assert set(states(report).values()) == {"SUCCEEDED"}
    talkers = [step(report, name) for name in ("flood", "command", "function")]
    assert [each["output"] for each in talkers] == [{"rows": "1"}, {"rows": "2"}, 3]
    before, _, after = project.read("flood.1.log").partition("\nchainflow: ")
    said, _, tail = after.partition("\n")
    assert tail.endswith("y\nthe last word\n")
    lost = 5_000_014 - len(before) - len(tail)
    assert said == f"the log cannot be written (No space left on device); {lost:,} bytes are left out here"
    assert [each["note"] for each in talkers] == [
        f"the log of attempt 1 lacks {count:,} bytes (No space left on device)" for count in (lost, 6, 1000)
    ]
    assert "lacks 1,000 bytes" in project.cli("show", 1).stdout
