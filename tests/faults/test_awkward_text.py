"""Awkward text goes through every path into both stores, under a real scheduler and beside a healthy run."""

import html
import json
import os
import re
from contextlib import closing

import pytest

import chainflow
from chainflow.protocols.text import displayable, unfit_for_the_system
from chainflow.store import views
from chainflow.store.database import Store
from chainflow.store.queries.runs import latest
from chainflow.workspace.folder import Folder
from tests.awkward import FOR_THE_SYSTEM, long_text, texts
from tests.notify.receivers import Webhook
from tests.project import GATE, eventually, step
from tests.web.site import Site, bearer

# Another seed deals the pieces differently: CHAINFLOW_TEST_SEED=7 pytest tests/faults/test_awkward_text.py
SEED = int(os.environ.get("CHAINFLOW_TEST_SEED", "0"))
LATIN_1 = "M\udcfcller"

HEALTHY = f"""
steps: {{healthy: {{shell: {json.dumps("echo once >> executed; " + GATE)}}}}}
rules: ['TRUE -> START healthy', 'healthy COMPLETED -> END healthy.ERROR_CODE']
"""
CODE = """
import enum, json, os
from chainflow import StepFailed

class Code(enum.IntEnum):
    BROKEN = 7

def by_name():
    return {text: text for text in json.load(open("texts.json"))}

def report(context):
    text = context.partition
    print(text)
    context.counters.update({text: 1, "read": 10**400})
    context.progress(-1e308, 1e-308)
    context.run_context[text[:50]] = [text, float("nan")]
    if not context.step_context:
        context.step_context[text] = text
        raise StepFailed(text, Code.BROKEN)
    return context.step_context[text]

def items(item, context):
    if item["id"] == "2":
        raise ValueError(context.partition)
    return item
"""
# Each part fails once, so its name, its value and its context must come back from the store for the restart.
PARTS = """
steps:
  each: {python: "code_:report", partition: {function: "code_:by_name", max_parallel: 1}}
  load:
    chunk: {read: {csv: items.csv}, process: "code_:items", write: {table: items, connection: dwh}, skip_limit: 99, skip_on: [ValueError]}
    partition: {function: "code_:by_name", max_parallel: 1}
  query: {connection: dwh, sql: "SELECT CAST(x'fc00' AS TEXT) AS text, 1e999 AS number"}
rules: |
  TRUE -> START each
  each SUCCEEDED -> START load
  load SUCCEEDED -> START query
  query SUCCEEDED -> END
  OTHERWISE -> END 1
notify: {failed: ops}
"""
FILES = """
params: {path: }
steps:
  copy: {shell: 'cat "$CHAINFLOW_PARAM_PATH" >> copied; printf "counters.$CHAINFLOW_RUN\\374=1" > "$CHAINFLOW_OUTPUT"'}
  tell: {notify: {to: ops, title: "Took {{ path }}"}}
rules: ['TRUE -> START copy', 'copy SUCCEEDED -> START tell', 'tell SUCCEEDED -> END', 'OTHERWISE -> END 1']
jobs:
  on_file: {trigger: {file: "in/**/*.csv", steady: 0, poll: 50ms}, params: {path: "{{ trigger.path }}"}}
"""
EVENTS = """
params: {key: }
steps: {reply: {wait: {event: reply, key: "{{ key }}"}}}
rules: ['TRUE -> START reply', 'reply COMPLETED -> END reply.ERROR_CODE']
jobs: {on_event: {trigger: {event: ask}, params: {key: "{{ trigger.key }}"}, overlap: allow}}
"""


class Deployment:
    """A scheduler whose healthy run is at work until the test is over."""

    def __init__(self, project, store, webhook):
        self.project, self.store, self.webhook = project, store, webhook
        project.write(
            "chainflow.yaml", f"connections: {{dwh: 'sqlite:///dwh.db'}}\nchannels: {{ops: '{webhook.url}'}}"
        )
        project.chain(HEALTHY, "healthy")

    def start(self):
        self.healthy = self.queue("healthy")
        with (self.project.root / "scheduler.log").open("a") as log:
            self.scheduler = self.project.spawn("scheduler", stdout=log, stderr=log)
        self.project.pid_of("healthy")

    def queue(self, *arguments, command="run"):
        return self.project.json(command, *arguments, "--detach")["run"]

    def ended(self, run):
        eventually(lambda: self._ended_runs(id=run))
        return self.project.json("show", run)

    def results(self, chain, count):
        eventually(lambda: len(self._ended_runs(chain_name=chain)) >= count)
        return [self.project.json("show", run) for run in self._ended_runs(chain_name=chain)]

    def _ended_runs(self, **equal):
        with self.store.read() as tx:
            return [run.id for run in latest(tx, 100, **equal) if run.ended_at]

    def finish(self):
        self.project.write("go", "")
        assert self.ended(self.healthy)["state"] == "SUCCEEDED"
        assert self.project.read("executed") == "once\n"
        self.scheduler.terminate()
        assert self.scheduler.wait() == 0
        assert not re.search("Traceback|Trying again", self.project.read("scheduler.log"))


@pytest.fixture(params=["sqlite", "postgres"])
def store_location(request, project, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("CHAINFLOW_DB", url := request.getfixturevalue("postgres_store"))
        project.folder = Folder(project.root, url)


@pytest.fixture
def deployment(project, store_location, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Store.open(project.folder.store) as store, closing(Webhook().come_up()) as webhook:
        yield Deployment(project, store, webhook)
    project.write("go", "")


def print_everything(project, runs):
    commands = [("status",), ("grid",), *(("view", name) for name in views.QUERIES)]
    for command in commands + [(name, run) for name in ("show", "logs") for run in runs]:
        project.cli(*command)
        json.loads(project.cli(*command, "--format", "json").stdout, parse_constant=pytest.fail)


def browse(project, run):
    """Open the overviews, and every page of the run that a link leads to. Return the text of them all."""
    client, seen = Site(project).signed_in(), ""
    pages = ["/", "/runs", "/jobs", "/chains", "/metrics", "/api/v1/status", f"/api/v1/runs/{run}"]
    for page in pages:
        response = client.get(page, headers=bearer("operator"))
        assert response.status_code == 200, page
        seen += response.text
        links = re.findall(
            rf'href="(/runs/{run}\b[^"#]*|/chains/M[^"#]*|/runs\?chain=M[^"#]*)', response.text
        )
        pages += [link for link in dict.fromkeys(map(html.unescape, links)) if link not in pages]
    return seen


@pytest.mark.slow
def test_no_text_harms_its_own_run_or_another(deployment, monkeypatch):
    project, names = deployment.project, texts(SEED, 2, FOR_THE_SYSTEM)
    labels = [*texts(SEED, 2), long_text(SEED) + "\0", long_text(SEED) + "\ud83d"]
    paths = [f"in/{name}.csv" for name in names] + [
        "/".join(["in", *re.findall(".{200}", long_text(SEED, 3000)), "a.csv"])
    ]
    keys = [*names, long_text(SEED, 2660)]
    monkeypatch.setenv("LOGNAME", names[0])
    project.write("code_.py", CODE)
    project.write("texts.json", json.dumps(labels))
    project.write("items.csv", "id\n1\n2\n")
    project.sql("CREATE TABLE items (id)", "dwh.db")
    for name, text in {LATIN_1: PARTS, "files": FILES, "events": EVENTS}.items():
        project.chain(text, name)
    project.chain(f"chain: {long_text(SEED)}", "long_name")
    project.chain(r'{chain: "a\0", description: "\ud83d"}', f"broken {LATIN_1}")
    for path in paths:
        project.write(path, "copied\n")
    os.utime(project.root / paths[0], ns=(2**63 + 10**18,) * 2)  # In the year 2293.
    for key in keys:
        project.cli("event", "ask", f"--key={key}")
        project.cli("event", "reply", f"--key={key}", "--data", f"{LATIN_1}={key}")
    deployment.start()

    failed = deployment.ended(deployment.queue(LATIN_1, f"--reason={names[1]}"))
    assert (failed["state"], step(failed, "each")["error_code"]) == ("FAILED", 7)
    restarted = deployment.ended(deployment.queue(failed["run"], command="restart"))
    assert restarted["state"] == "SUCCEEDED", restarted["reason"]
    assert step(restarted, "each")["output"] == {label: label for label in labels}
    assert step(restarted, "query")["output"] == {"text": "\ufffd\0", "number": None}
    assert len({reject["part"] for reject in project.json("rejects", restarted["run"])["rejects"]}) == len(
        labels
    )

    taken = deployment.results("files", len(paths))
    assert {(run["params"]["path"], run["state"]) for run in taken} == {(path, "SUCCEEDED") for path in paths}
    assert project.read("copied") == "copied\n" * len(paths)
    answered = deployment.results("events", len(keys))
    assert {run["params"]["key"]: step(run, "reply")["output"]["payload"] for run in answered} == {
        key: {LATIN_1: key} for key in keys
    }
    eventually(lambda: len(deployment.webhook.posts) == len(paths) + 1)
    assert any(title.startswith("Took") and r"M\xfcller" in title for title in deployment.webhook.titles)
    assert names[0] in {row["user_name"] for row in project.json("view", "job-log")}

    print_everything(project, [failed["run"], taken[0]["run"], answered[0]["run"]])
    # A page is made from the same records on either store.
    assert deployment.store.is_shared or r"M\xfcller" in browse(project, failed["run"])
    deployment.finish()


def test_a_latin_1_file_and_half_an_emoji_and_a_long_name_just_work(deployment):
    project = deployment.project
    project.write(f"in/{LATIN_1}.csv", "id\n1\n")
    project.write("code_.py", f"def parts(): return {{{long_text(1)!r}: 1}}")
    project.chain(r"""
        steps:
          arrive: {wait: {file: "in/*.csv"}}
          show: {run: "cp {{ steps.arrive.output.path }} copy.csv"}
          gate: {run: test -e mended}
          load: {chunk: {read: {csv: "{{ steps.arrive.output.path }}"}, write: {jsonl: "{{ steps.arrive.output.path }}l"}}}
          long: {run: "true", partition: {function: "code_:parts"}}
          half: {wait: {event: e, key: "{{ '\\ud83d' }}"}, timeout: 300ms}
        rules: |
          TRUE -> START arrive
          arrive SUCCEEDED -> START show
          show SUCCEEDED -> START gate
          gate SUCCEEDED -> START load, long, half
          ALL(load, long) SUCCEEDED AND half FAILED -> END
          OTHERWISE -> END 1
    """)
    deployment.start()
    failed = deployment.ended(deployment.queue("c"))
    assert (project.read("copy.csv"), step(failed, "gate")["state"]) == ("id\n1\n", "FAILED")
    project.write("mended", "")
    report = deployment.ended(deployment.queue(failed["run"], command="restart"))
    assert report["state"] == "SUCCEEDED", report["reason"]
    assert json.loads(project.read(f"in/{LATIN_1}.csvl")) == {"id": "1"}
    assert list(step(report, "long")["output"]) == [long_text(1)]
    assert r"waits for the event e with key \ud83d" in project.cli("show", report["run"]).stdout
    deployment.finish()


def test_a_parameter_is_its_own_instance_or_is_refused_before_anything_is_stored(project, store_location):
    project.one_step({"run": "true", "skip": True}, "params: {p: }")
    for text in [*texts(SEED, 3), "M?ller", "M\ufffdller", LATIN_1, long_text(SEED)]:
        if unfit_for_the_system(text):
            with pytest.raises(
                chainflow.BadInput, match=r"parameter 'p': it has .*, which no command can be given"
            ):
                chainflow.run("c", params={"p": text})
        else:
            assert chainflow.run("c", params={"p": text}, reason="\0\ud83d").state == "SUCCEEDED"
            assert displayable(text[:3]) in project.cli("run", "c", "-p", f"p={text}", code=4).stderr
    site = Site(project)
    assert "NUL" in site.call("/chains/c/run", {"params": {"p": "\0"}}, status=400)["error"]
    site.call("/chains/c/run", {"params": {"p": "\ud83d"}}, status=400)


def test_an_event_key_too_long_for_postgres_is_refused_with_the_limit(project, postgres_store):
    refused = project.cli("event", "e", "--key", long_text(1), "--db", postgres_store, code=2)
    assert "2,000 bytes together" in refused.stderr


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        (
            {"wait": {"file": "{{ '\\ud83d' }}*"}},
            r"cannot name a file, since it has half of a character (\ud83d)",
        ),
        ({"run": "true", "env": {"A": "{{ '\\ud83d' }}"}}, "which no variable can hold"),
        ({"run": "true", "partition": {"values": ["{{ '\\x00' }}"]}}, "value has a NUL character"),
        ({"run": "echo {{ '\\ud83d' }}"}, "cannot run 'echo'"),
        (
            {"connection": "dwh", "sql": "SELECT :partition", "partition": {"values": ["{{ 'M\\udcfc' }}"]}},
            r"the value of :partition is not UTF-8, so no database takes it as text: M\xfc",
        ),
        ({"python": "code_:deep"}, "nested over the limit of 200 deep"),
        ({"python": "code_:odd_code"}, r"no such file: M\xfcller"),
    ],
)
def test_what_cannot_work_fails_its_step_with_the_reason(project, definition, reason):
    project.write(
        "code_.py",
        r"""
        import json
        from chainflow import StepFailed

        def deep():
            return json.loads("[" * 600 + "]" * 600)

        def odd_code():
            error = StepFailed("no such file: M\udcfcller")
            error.code = 2**70
            raise error
        """,
    )
    project.write("chainflow.yaml", "connections: {dwh: 'sqlite:///dwh.db'}")
    project.one_step(definition)
    assert reason in step(project.json("run", "c", code=1), "s")["error"]
