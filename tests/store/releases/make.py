"""Make the workspace and the store that this release is remembered by: python tests/store/releases/make.py VERSION"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from textwrap import dedent

FILES = {
    "chainflow.yaml": """
        timezone: Europe/Berlin
        connections: {db: "sqlite:///data.db"}
        channels: {ops: "json://127.0.0.1:${OPS_PORT}"}
        calendars: {bavaria: {holidays: DE-BY}}
        pools: {one: 1}
        vars: {desk: north}
        defaults: {step: {stop_grace: 5s}}
        people:
          first_checker: {role: viewer, groups: [finance]}
          second_checker: {role: viewer, groups: [finance]}
        programs: {note: {shell: 'echo "$CHAINFLOW_CHAIN.$CHAINFLOW_STEP" >> ran', pool: one}}
    """,
    "chains/close.yaml": """
        params: {day: {type: date, default: "{{ planned.date() }}"}}
        notify: {failed: ops}
        deadline: {within: 3650d, to: ops}
        steps:
          approve: {wait: {event: approved, key: "{{ day }}"}, timeout: 1m}
          pay: {program: note, once: true}
          rate:
            shell: echo "rate.$CHAINFLOW_PARTITION" >> ran; test ! -e "fail.$CHAINFLOW_PARTITION"
            partition: {values: [north, south]}
          book: {chain: book}
        rules: |
          TRUE -> START approve
          approve SUCCEEDED -> START pay
          pay SUCCEEDED -> START rate
          rate SUCCEEDED -> START book
          book SUCCEEDED -> END
          OTHERWISE -> END 1
        jobs:
          month_end: {schedule: "FREQ=MONTHLY;BYMONTHDAY=-1;EXCLUDE=bavaria"}
    """,
    "chains/book.yaml": """
        steps: {post: {program: note}}
        rules: [TRUE -> START post, post COMPLETED -> END post.ERROR_CODE]
    """,
    "chains/review.yaml": """
        steps: {sign: {program: note, pause_before: true}}
        rules: [TRUE -> START sign, sign COMPLETED -> END sign.ERROR_CODE]
    """,
    "chains/feed.yaml": """
        params: {day: {type: date}}
        steps: {fetch: {shell: "true"}}
        rules: [TRUE -> START fetch, fetch COMPLETED -> END fetch.ERROR_CODE]
    """,
    "chains/digest.yaml": """
        params: {day: {type: date}}
        needs: [feed]
        steps:
          write:
            shell: echo "$TEXT" >> digests
            env: {TEXT: "{{ vars.desk }} {{ day | add_workdays(-1, 'bavaria') }}"}
        rules: [TRUE -> START write, write COMPLETED -> END write.ERROR_CODE]
    """,
    "chains/load.yaml": """
        steps:
          create: {sql_file: create.sql, connection: db}
          rows: {chunk: {read: {csv: rows.csv, types: {id: int}}, write: {table: t, connection: db}, size: 2}}
        rules: [TRUE -> START create, create SUCCEEDED -> START rows, rows SUCCEEDED -> END, OTHERWISE -> END 1]
    """,
    "chains/create.sql": "CREATE TABLE t (id integer, name text);\n"
    "CREATE TRIGGER closed BEFORE INSERT ON t WHEN new.id = 4 BEGIN SELECT RAISE(ABORT, 'closed'); END;\n",
    "rows.csv": "id,name\n1,a\n2,b\n3,c\n4,d\n5,e\n",
    "chains/bank.yaml": """
        steps:
          create: {sql_file: bank.sql, connection: db}
          rows:
            chunk:
              read: {fixed: bank.txt, columns: {id: 1-2, amount: 3-7}, trailer: 'T(?P<total>.+)'}
              write:
                - {table: payments, connection: db}
                - {sql: "UPDATE balance SET payments = payments + 1 WHERE :id > ''", connection: db}
              expect: {rows: 5, sum: {amount: "{{ trailer.total }}"}}
              size: 2
        rules: [TRUE -> START create, create SUCCEEDED -> START rows, rows SUCCEEDED -> END, OTHERWISE -> END 1]
    """,
    "chains/bank.sql": "CREATE TABLE payments (id integer, amount numeric);\n"
    "CREATE TABLE balance AS SELECT 0 AS payments;\n"
    "CREATE TRIGGER shut BEFORE INSERT ON payments WHEN new.id = 4 BEGIN SELECT RAISE(ABORT, 'shut'); END;\n",
    "bank.txt": "0101.50\n0202.50\n0303.50\n0404.50\n0505.50\nT17.50\n",
    "chains/payroll.yaml": """
        steps:
          check: {approve: {by: finance, count: 2, show: Pay 17.50 EUR, files: [bank.txt]}, timeout: 3650d}
          pay: {program: note, once: true}
        rules: [TRUE -> START check, check SUCCEEDED -> START pay, pay SUCCEEDED -> END, OTHERWISE -> END 1]
    """,
}
# What a later release must still say of this store. It may add keys.
REPORTS = [["show", "1"], ["show", "3"], ["show", "4"], ["view", "job-log"], ["view", "job-run-details"]]
REPORTS += [["show", "6"], ["show", "8"], ["show", "9"], ["show", "10"], ["view", "approvals"]]


def main() -> None:
    root = Path(__file__).parent / sys.argv[1]
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": os.environ.get("PYTHONPATH", ""), "LOGNAME": "oncall"}

    command = [sys.executable, "-m", "chainflow"]

    def chainflow(*words, code=0, user="oncall"):
        done = subprocess.run([*command, *words], cwd=root, env=env | {"LOGNAME": user}, capture_output=True)
        assert done.returncode == code, done.stderr.decode()
        return done.stdout

    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text).lstrip())
    for day in ("2026-01-31", "2026-02-28", "2026-03-31"):
        chainflow("event", "approved", "--key", day)
    chainflow("run", "close", "-p", "day=2026-01-31")
    (root / "fail.south").touch()
    chainflow("run", "close", "-p", "day=2026-02-28", code=1)
    chainflow("run", "review", code=3)
    # A stale instance, a run that waits for a need, and a load that has failed after its first checkpoint.
    for words in (["feed"], ["digest"], ["feed", "--again"]):
        chainflow("run", *words, "-p", "day=2026-04-02")
    chainflow("run", "digest", "-p", "day=2026-04-07", "--detach")
    chainflow("run", "load", code=1)
    # A load with two writers and totals that is half done, and a stopped run with one of its two approvals.
    chainflow("run", "bank", code=1)
    with subprocess.Popen([*command, "run", "payroll"], cwd=root, env=env, stdout=subprocess.DEVNULL):
        while b"Pay" not in chainflow("approve", user="first_checker"):
            time.sleep(0.1)
        chainflow("approve", "11", "check", user="first_checker")
        chainflow("stop", "11")
    chainflow("token", "create", "second_checker")
    chainflow("disable", "month_end", "--reason", "year-end freeze")
    reports = {" ".join(words): json.loads(chainflow(*words, "--format", "json")) for words in REPORTS}
    (root / "reports.json").write_text(json.dumps(reports, indent=1) + "\n")
    with closing(sqlite3.connect(root / ".chainflow/state.db")) as store:
        store.execute("VACUUM INTO ?", [str(root / "state.db")])
    shutil.rmtree(root / ".chainflow")
    for name in ("fail.south", "ran", "digests"):
        (root / name).unlink()


if __name__ == "__main__":
    main()
