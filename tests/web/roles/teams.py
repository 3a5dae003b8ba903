"""Two teams with the same chains, some chains that join them, and somebody signed in with each role.

All that a person who is limited to `ours` must not learn has the MARKER in it. Only the chains that our own files
name, `neighbour`, `inner` and `inner_gate`, are called without it.
"""

import re
import sqlite3
from contextlib import closing
from datetime import timedelta

from chainflow.engine.runtime.ownership import SCHEDULER, this_process
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.store.queries import drivers
from tests.project import eventually
from tests.web.site import TOKENS, Site, hidden_fields

MARKER = "qzx"
DAY, NEXT_DAY = "2026-01-31", "2026-02-01"
PEOPLE = {
    "named viewer": "role: viewer",
    "named operator": "role: operator",
    "limited viewer": "role: viewer, owners: [Ours]",
    "limited operator": "role: operator, owners: [ours]",
    "removed": "role: operator",
}
VISITORS = ["nobody", "shared viewer", "shared operator", *PEOPLE]

_DATED = "params: {day: {type: date}}\n"
_NO_WORK = "steps: {s: {shell: 'true', skip: true}}\nrules: [TRUE -> START s, s COMPLETED -> END]\n"
_YEARLY = "schedule: 'FREQ=YEARLY;BYMONTH=1;BYMONTHDAY=31;BYHOUR=2'"
_FAILS = """
steps:
  STEP:
    chunk: {read: {csv: SIDE.csv, header_line: 1}, write: {jsonl: SIDE-STEP.jsonl}, skip_limit: 5}
  LAST: {shell: echo SIDE says no; exit 3}
rules: [TRUE -> START STEP, STEP COMPLETED -> START LAST, LAST COMPLETED -> END 1]
"""
_WAITS = """
steps:
  STEP: {approve: {by: finance, count: 2, show: Pay SIDE, files: [SIDE.csv]}, timeout: 2d}
  hold: {wait: {event: SIDE_go}, timeout: 2d}
  later: {shell: 'true', skip: true}
rules:
  - TRUE -> START STEP, hold
  - STEP COMPLETED AND hold COMPLETED -> START later
  - later COMPLETED -> END
"""
_NESTS = "steps: {STEP: {chain: INNER}}\nrules: [TRUE -> START STEP, STEP COMPLETED -> END STEP.ERROR_CODE]\n"
_OF_EACH_SIDE = {
    "SIDE_load": "params: {day: {type: date, default: '{{ planned.date() }}'}, note: {default: SIDE note, identifying: false}}\n"
    f"tags: [SIDE_tag]\njobs: {{SIDE_job: {{{_YEARLY}}}}}"
    + _FAILS.replace("STEP", "load").replace("LAST", "say"),
    "SIDE_gate": _WAITS.replace("STEP", "check"),
    "SIDE_next": f"{_DATED}needs: [SIDE_load]\n{_NO_WORK}",
}
_OURS = {
    "ours_after": f"{_DATED}needs: [neighbour]\ndeadline: {{within: 1h}}\n{_NO_WORK}",
    "ours_feed": f"params: {{day: {{type: date, default: '{{{{ planned.date() }}}}'}}}}\n{_NO_WORK}"
    f"jobs: {{ours_feed_job: {{{_YEARLY}}}, ours_amiss: {{trigger: {{job: nowhere}}}}}}",
    "ours_report": "params: {day: {type: date, default: '{{ planned.date() }}'}}\nneeds: [neighbour]\n"
    f"jobs: {{ours_report_job: {{{_YEARLY}}}}}\n{_NO_WORK}",
    "ours_outer": _NESTS.replace("INNER", "inner").replace("STEP", "within")
    + f"jobs: {{ours_outer_job: {{{_YEARLY}}}}}",
    "ours_outer_gate": _NESTS.replace("INNER", "inner_gate").replace("STEP", "within"),
    "ours_inner": "steps: {hold: {wait: {event: inner_go}, timeout: 2d}}\n"
    "rules: [TRUE -> START hold, hold COMPLETED -> END]",
    "ours_listener": _NO_WORK + "jobs: {ours_on_both: {trigger: {event: both_go}}}",
}
_THEIRS = {
    "SIDE_source": _DATED + _NO_WORK,
    "neighbour": f"{_DATED}needs: [SIDE_source]\n{_NO_WORK}",
    "SIDE_user": f"{_DATED}needs: [ours_feed]\n{_NO_WORK}",
    "inner": _FAILS.replace("STEP", "SIDE_step").replace("LAST", "SIDE_say"),
    "inner_gate": _WAITS.replace("STEP", "SIDE_check"),
    "SIDE_outer": _NESTS.replace("INNER", "ours_inner").replace("STEP", "SIDE_step")
    + f"jobs: {{SIDE_outer_job: {{{_YEARLY}}}}}",
    "SIDE_listener": _NO_WORK + "jobs: {SIDE_on_both: {trigger: {event: both_go}}}",
}
_SUCCEEDING = [
    *(
        f"{chain} -p day={DAY}"
        for chain in ("SIDE_source", "neighbour", "ours_after", "ours_feed", "SIDE_user")
    ),
    # So `ours_after` has a run that a hidden correction has opened, and is stale for a hidden reason.
    f"SIDE_source -p day={DAY} --again --downstream",
    f"SIDE_source -p day={DAY} --again",
]
_FAILING = [f"ours_load -p day={DAY}", f"SIDE_load -p day={DAY}", "ours_outer"]
_WAITING = [
    *(f"{side}_next -p day={DAY}" for side in ("ours", "SIDE")),
    *(f"{chain} -p day={NEXT_DAY}" for chain in ("neighbour", "ours_after")),
    *("ours_gate", "SIDE_gate", "ours_outer_gate", "SIDE_outer_job"),
]


class Teams:
    def __init__(self, project, compiled_templates):
        self.project = project
        self._write_chains()
        self._name(PEOPLE)
        self._make_history()
        self.site = Site(project)
        self.site.app.jinja_env.bytecode_cache = compiled_templates
        self.visitors = {name: Visitor(self.site, self._token_of(name)) for name in VISITORS}
        self._name({name: entry for name, entry in PEOPLE.items() if name != "removed"})
        self.site.call("/chains")
        self._pretend_to_be_a_scheduler()
        self._store = sqlite3.connect(project.folder.store)
        self._store.backup(saved := sqlite3.connect(":memory:"))
        self._saved, self._rows, self._version = saved, _rows_of(saved), self._data_version()

    def run_of(self, chain):
        return self._saved.execute("SELECT max(id) FROM runs WHERE chain_name = ?", [chain]).fetchone()[0]

    def runs(self, *, ours):
        rows = self._saved.execute("SELECT id, chain_name FROM runs ORDER BY id")
        return [run for run, chain in rows if chain.startswith("ours") == ours]

    def undo_changes(self):
        """Put the store back as it was, and return the rows that had come or gone."""
        if self._data_version() == self._version:
            return set()
        changed = _rows_of(self._store) ^ self._rows
        self._saved.backup(self._store)
        self._version = self._data_version()
        return changed

    def close(self):
        self._store.close()
        self._saved.close()

    def _data_version(self):
        return self._store.execute("PRAGMA data_version").fetchone()

    def _write_chains(self):
        for side, chains in {"ours": _OF_EACH_SIDE | _OURS, MARKER: _OF_EACH_SIDE | _THEIRS}.items():
            self.project.write(f"{side}.csv", f"n,m\n1,2\n{side},is,rejected\n")
            for name, text in chains.items():
                self.project.chain(f"owner: SIDE\n{text}".replace("SIDE", side), name.replace("SIDE", side))

    def _name(self, people):
        entries = (f"  {name}: {{{entry}, groups: [finance]}}\n" for name, entry in people.items())
        self.project.write("chainflow.yaml", "people:\n" + "".join(entries))

    def _make_history(self):
        for targets, options, code in (_SUCCEEDING, "", 0), (_FAILING, "", 1), (_WAITING, "--detach", 0):
            for target in targets:
                self.project.cli("run", *f"{target} {options}".replace("SIDE", MARKER).split(), code=code)
        sql, folder = self.project.sql, self.project.folder
        with Store.open(folder.store) as store, closing(Scheduler(store, folder, 4, utc_now())) as scheduler:

            def is_settled():
                scheduler.tick(utc_now())
                return len(sql("SELECT 1 FROM attempts WHERE ended_at IS NULL")) == 9

            eventually(is_settled)

    def _token_of(self, name):
        if name in PEOPLE:
            return self.project.json("token", "create", name)["token"]
        return TOKENS.get(name.removeprefix("shared "))

    def _pretend_to_be_a_scheduler(self):
        """Then whatever is started stays queued, and gets no process."""
        with Store.open(self.project.folder.store) as store, store.write() as tx:
            drivers.renew(tx, this_process(SCHEDULER, utc_now()), utc_now() + timedelta(hours=1))


class Visitor:
    """Sends each request as the browser that has just signed in with a token, or as a script that has it."""

    def __init__(self, site, token):
        self._client, self._cookies, self._csrf = site.app.test_client(), [], ""
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        if token:
            assert self._client.post("/sign-in", data={"token": token}).status_code == 303
            self._csrf = hidden_fields(self._client.get("/approvals").text)["csrf"]
            self._cookies = [self._client.get_cookie("chainflow-session-8080")]

    def get(self, path):
        return self.send("GET", path)

    def send(self, method, path, fields=None, headers=None):
        for cookie in self._cookies:
            self._client.set_cookie(cookie.key, cookie.value)
        if path.startswith(("/api/", "/metrics")):
            body = {"json": fields, "headers": self._headers | (headers or {})}
        else:
            body = {"data": (fields or {}) | {"csrf": self._csrf}} if method == "POST" else {}
        return self._client.open(path, method=method, buffered=True, **body)


def _rows_of(store):
    """Any request may note that its token or its session was used."""
    return {
        line
        for line in store.iterdump()
        if not line.startswith(('INSERT INTO "web_sessions"', 'INSERT INTO "personal_tokens"'))
    }


def leaks(response):
    """Quote each place where a response has the marker."""
    return re.findall(f".{{0,80}}{MARKER}.{{0,40}}", f"{response.headers}{response.text}")
