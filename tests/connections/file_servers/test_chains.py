"""Files on servers in whole chains: waits, parts, restarts, rehearsals and `validate`."""

import gzip
import hashlib
import json
import re
from itertools import pairwise

import pytest

from chainflow.connections.file_servers import servers
from chainflow.definitions.loader import read_pinned_chain
from chainflow.engine.launch import remote_files
from tests.project import step
from tests.relay import Relay


def configure(project, *places, **settings):
    project.write(
        "chainflow.yaml", json.dumps({"file_servers": {p.server: p.settings for p in places}, **settings})
    )


def sequence(project, **steps):
    names = list(steps)
    rules = [f"TRUE -> START {names[0]}", f"{names[-1]} SUCCEEDED -> END 0"]
    rules += [f"{one} SUCCEEDED -> START {other}" for one, other in pairwise(names)]
    project.chain(
        json.dumps({"steps": steps, "rules": [*rules, *(f"{name} FAILED -> END 1" for name in names)]})
    )


def copy(source, target):
    return {"chunk": {"read": {"csv": source}, "write": {"csv": target}}}


def test_files_are_awaited_split_and_checked_again_at_a_restart(project, sftp, monkeypatch):
    configure(project, sftp)
    sftp.put("in/a [1].csv", "id\n1\n")
    sftp.put("in/b.csv", "id\n2,3\n4\n")
    load = copy("{{ partition }}", f"{sftp.url}/out/{{{{ partition.split('/')[-1] }}}}")
    pattern = f"{sftp.url}/in/*.csv"
    sequence(
        project,
        arrive={"wait": {"file": pattern}},
        load=load | {"partition": {"files": pattern, "max_parallel": 1}},
    )
    first = step(project.json("run", "c", code=1), "arrive")["output"]
    assert (first["path"], first["sha256"]) == (
        f"{sftp.url}/in/a [1].csv",
        hashlib.sha256(b"id\n1\n").hexdigest(),
    )
    assert sftp.get("out/a [1].csv") == b"id\r\n1\r\n"
    assert "warning" not in project.cli("restart", "c", "--plan").output

    sftp.put("in/b.csv", "id\n233\n4\n")
    sftp.put("in/c.csv", "id\n5\n")
    said = project.cli("restart", "c", "--plan").output
    assert f"come or changed since: {sftp.url}/in/c.csv." in said
    assert f"arrive is kept, but {sftp.url}/in/b.csv" in said
    assert "in/c.csv changed or came" in said

    monkeypatch.setattr(remote_files, "PATIENCE_SECONDS", 0)
    said = project.cli("restart", "c").output
    assert said.count("is not known: cannot look at") == 2
    assert sftp.get("out/b.csv") == b"id\r\n233\r\n4\r\n"


def test_a_wait_that_cannot_log_in_fails_at_once(project, sftp):
    sftp.settings["known_hosts"] = "none"
    configure(project, sftp)
    project.one_step({"wait": {"file": f"{sftp.url}/a"}})
    assert "the server's host key is not in none" in project.cli("run", "c", code=1).output


@pytest.mark.parametrize(
    ("state", "cause"), [("down", "does not answer"), ("silent", "its server had not answered")]
)
def test_a_timeout_names_the_server_that_was_missing(project, sftp, state, cause):
    with Relay(sftp.port) as relay:
        relay.state, place = state, sftp.through(relay.port)
        configure(project, place)
        project.one_step({"wait": {"file": f"{place.url}/a"}, "timeout": "0.4s"})
        said = project.cli("run", "c", code=1).output
    assert cause in said


def test_a_rehearsal_reads_the_server_and_writes_only_its_own_copy(project, s3):
    configure(project, s3)
    s3.put("in.csv", "id\n1\n2\n")
    s3.put("out/a.csv.gz", real := gzip.compress(b"id\r\n1\r\n"))
    sequence(
        project,
        first=copy(f"{s3.url}/in.csv", f"{s3.url}/out/a.csv.gz"),
        second=copy(f"{s3.url}/out/a.csv.gz", f"{s3.url}/out/b.csv"),
        arrive={"wait": {"file": f"{s3.url}/out/b*"}},
        own={"shell": 'test "$S3_SECRET" = withheld-in-a-rehearsal', "rehearse": "safe"},
    )
    said = project.cli("rehearse", "c").output
    assert re.search(rf"{s3.url}/out/a.csv.gz: \d+ bytes \(was {len(real)}\), different from line 3 on", said)
    assert f"{s3.url}/out/b.csv: new, with 10 bytes" in said
    assert (s3.names(), s3.get("out/a.csv.gz")) == (["in.csv", "out/a.csv.gz"], real)


def test_a_server_s_secret_is_masked_like_a_connection_s(project, monkeypatch):
    monkeypatch.setenv("BANK", "hunter2-hunter2")
    project.write("chainflow.yaml", "file_servers: {'sftp://127.0.0.1': {password: '${BANK}'}}")
    project.one_step({"shell": "echo it is $BANK"})
    project.cli("run", "c")
    assert "it is ***" in project.cli("logs", "c", "s").output


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("sftp://ann:hunter2@127.0.0.1/a.csv", "cannot hold a password"),
        ("sftp://ann@corp:hunter2/x@127.0.0.1/{{ planned }}", "cannot hold a password"),
        ("https://127.0.0.1/a.csv", "https:// URLs are not supported"),
        ("simplecache::s3://bucket/a.csv", "URLs chained with :: are not supported"),
        ("s3://bucket/a.zip::ftp://127.0.0.1", "URLs chained with :: are not supported"),
        ("sftp:///a.csv", "does not name a server"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_wherever_it_stands(project, name, said):
    steps = {"r": copy(name, "a"), "w": copy("a", name), "f": {"wait": {"file": name}}}
    steps["p"] = {"run": "true", "partition": {"files": name}}
    lines = "".join(f"  {key}: {json.dumps(value)}\n" for key, value in steps.items())
    text = f"steps:\n{lines}rules: ['TRUE -> END 0']\n"
    project.chain(text + ("" if "{{" in name else f"jobs: {{j: {{trigger: {{file: '{name}'}}}}}}"))
    output = " ".join(project.cli("validate", code=2).output.split())
    assert output.count(said) == (4 if "{{" in name else 5)
    assert "hunter2" not in output
    assert read_pinned_chain(text, "c.yaml", {}).steps.keys() == steps.keys()


def test_a_rendered_url_is_refused_before_it_is_stored(project):
    for kind in (
        copy("{{ 'sftp:' }}//a:hun{{ 'ter2' }}@127.0.0.1/a", "b"),
        {"wait": {"file": "{{ 'ftp:' }}//127.0.0.1/a"}},
    ):
        project.one_step(kind)
        said = project.cli("run", "c", "--again", code=1).output
        assert "cannot hold a password" in said or "ftp:// URLs are not supported" in said
    assert not any(b"hunter2" in file.read_bytes() for file in project.root.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("sftp://bank: {password: hunter2}", "a secret is given by reference"),
        ("sftp://ann:hunter2@bank: {user: ann}", "cannot hold a password"),
        ("sftp://bank/in: {user: ann}", "name a server with no path"),
        ("s3://bucket: {key_file: id}", "an s3:// server takes no 'key_file'"),
        ("s3://bucket: {access_key: abc}", "go together"),
        ("s3://bucket: {endpoint: 'https://a:hunter2@minio'}", "no user or password"),
    ],
)
def test_wrong_settings_are_refused_without_showing_a_secret(project, entry, said):
    project.write("chainflow.yaml", f"file_servers:\n  {entry}\n")
    project.one_step({"run": "true"})
    output = " ".join(project.cli("validate", code=2).output.split())
    assert said in output
    assert "hunter2" not in output


def test_validate_finds_a_missing_extra_behind_a_var(project, monkeypatch):
    project.write("chainflow.yaml", "vars: {inbox: 's3://bucket/in'}")
    project.one_step(copy("{{ vars.inbox }}/{{ planned }}.csv", "out.csv"))
    project.cli("validate")
    monkeypatch.setattr(servers, "find_spec", lambda name: None)
    assert "pip install '.[s3]'" in " ".join(project.cli("validate", code=1).output.split())
