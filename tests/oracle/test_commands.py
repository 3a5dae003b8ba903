import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.notify.receivers import mail_server
from tests.oracle.scripts import CHAIN, expanded

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases" / "oracle"
ECHO = """
    ds.create_program('p', 'EXECUTABLE', '/bin/sh', 3, TRUE);
    ds.define_program_argument('p', 1, NULL, 'VARCHAR2', '-c');
    ds.define_program_argument('p', 2, NULL, 'VARCHAR2', 'echo "$0" > out.txt');
    ds.define_program_argument('p', 3, NULL, 'VARCHAR2', '{{ 7 * 7 }}; it''s');
"""


def script(project, text, name="s.sql"):
    project.write(name, expanded(text))
    return name


def test_an_imported_chain_runs(project):
    result = project.cli("import", script(project, CHAIN + ECHO))
    assert (
        result.stdout
        == "wrote chainflow.yaml\nwrote chains/c.yaml\nTo check the result: chainflow validate\n"
    )
    assert project.read("chains/c.yaml") == (
        "chain: c\n\nsteps:\n  a: {program: p}\n\nrules: |\n  TRUE        -> START a\n  a COMPLETED -> END\n"
    )
    project.cli("run", "c")
    assert project.read("out.txt") == "{{ 7 * 7 }}; it's\n"


def test_nothing_is_overwritten_without_force(project):
    mine = "# mine\nprograms:\n  p: {run: mine}  # and this\n"
    project.write("chainflow.yaml", mine)
    project.write("chains/other_name.yaml", "chain: C\n")
    refusal = project.cli("import", script(project, CHAIN + ECHO), code=4).stderr
    assert (
        "would overwrite chains/other_name.yaml, the program p in chainflow.yaml, so nothing was written"
        in refusal
    )
    project.cli("import", "s.sql", "--force", "--dry-run")
    assert (project.read("chainflow.yaml"), project.read("chains/other_name.yaml")) == (mine, "chain: C\n")
    assert project.json("import", "s.sql", "--force")["written"] == [
        "chainflow.yaml",
        "chains/other_name.yaml",
    ]
    assert project.read("chainflow.yaml").startswith("# mine\nprograms:\n  p: {run: [/bin/sh")
    assert project.json("import", "s.sql")["written"] == []


def test_a_stand_in_gives_way_to_a_program_and_never_displaces_one(project):
    project.cli("import", script(project, CHAIN))
    assert "stand-in" in project.read("chainflow.yaml")
    project.cli("import", script(project, CHAIN + ECHO))
    project.cli("import", script(project, CHAIN), "--force")
    assert "stand-in" not in project.read("chainflow.yaml")


def test_no_password_is_copied_or_printed(project):
    text = f"""CONNECT etl/tiger1@prod
        {CHAIN} ds.create_credential('cred', 'oracle', 'tiger2');
        ds.create_program('p', 'EXECUTABLE', '/bin/load', 4, TRUE, 'was tiger1');
        ds.define_program_argument('p', 1, NULL, 'VARCHAR2', 'tiger2');
        ds.define_program_argument('p', 2, 'db_password', 'VARCHAR2', 'tiger3');
        ds.define_program_argument('p', 3, NULL, 'VARCHAR2', 'scott/tiger4@prod');
        ds.define_program_argument('p', 4, NULL, 'VARCHAR2', 'kept');"""
    printed = project.cli("import", script(project, text)).output
    assert "tiger" not in printed + project.read("chainflow.yaml") + project.read("chains/c.yaml")
    assert "a password in p was not copied" in printed
    assert "scott/PASSWORD_REMOVED@prod, kept]" in project.read("chainflow.yaml")


def test_a_chain_that_is_undecided_is_left_out_and_the_others_are_imported(project):
    other = "ds.define_chain_rule('d', what, 'END');"
    report = project.json("import", script(project, CHAIN + other), "--workspace", "new", code=1)
    assert report["chains"] == [{"name": "c", "file": "chains/c.yaml"}]
    assert [(each["name"], each["verdict"]) for each in report["left_out"]] == [("d", "undecided")]
    assert project.read("new/chains/c.yaml")


def test_an_imported_channel_delivers_mail(project, monkeypatch):
    job = "ds.create_job('j', 'CHAIN', 'c'); ds.add_job_email_notification('j', 'a+b@example.com', subject => 'Done: %event_type%', events => 'job_succeeded');"
    project.cli("import", script(project, CHAIN + ECHO + job))
    with mail_server() as mailbox:
        monkeypatch.setenv("SMTP_HOST", urlsplit(mailbox.url).netloc)
        monkeypatch.setenv("SMTP_FROM", "batch@example.com")
        project.cli("run", "c")
    assert [(mail["To"], mail["Subject"]) for mail in mailbox.mails] == [
        ("a+b@example.com", "Done: succeeded")
    ]


def test_export_brings_nested_chains_along(project):
    project.one_step({"chain": "inner"})
    project.chain("steps: {a: {run: x}}\nrules: [TRUE -> START a, a SUCCEEDED -> END]", "inner")
    project.write("s.sql", project.cli("export", "c").stdout)
    assert project.json("export", "c")["script"] == project.read("s.sql")
    project.cli("import", "s.sql", "--workspace", "new")
    assert "s: {chain: inner}" in project.read("new/chains/c.yaml")
    assert "a: {run: [x]}" in project.read("new/chains/inner.yaml")


@pytest.mark.skipif(not CASES.is_dir(), reason="the shared cases are not here")
def test_published_forms_give_their_verdicts_before_and_after_import(project):
    for file, verdict in json.loads((CASES / "verdicts.json").read_text()).items():
        code = {"stalls": 1, "undecided": 1, "invalid": 2}.get(verdict, 0)
        assert [each["verdict"] for each in project.json("validate", CASES / file, code=code)["chains"]] == [
            verdict
        ]
        is_imported = verdict not in ("undecided", "invalid")
        project.cli("import", CASES / file, "--workspace", Path(file).stem, code=0 if is_imported else code)
        if is_imported:
            (imported,) = project.json("validate", "--workspace", Path(file).stem, code=code)["chains"]
            assert imported["verdict"] == verdict


def test_simulate_and_graph_take_scripts(project):
    files = (
        script(project, CHAIN),
        script(project, CHAIN.replace("'c'", "'d'").replace("COMPLETED", "FAILED"), "d.sql"),
    )
    assert "Choose one with --chain NAME" in project.cli("simulate", *files, code=2).stderr
    assert "line 3: TRUE -> START a" in project.cli("simulate", *files, "--chain", "D", code=3).stdout
    assert project.cli("graph", "s.sql").stdout.startswith("flowchart")
    assert "chainflow import s.sql" in project.cli("run", "s.sql", code=2).stderr


def test_a_stall_points_into_its_file_and_its_fix_is_a_call_that_proves(project):
    head, _, last = (ECHO + CHAIN).rstrip().rpartition("\n")
    files = script(project, head), script(project, last.replace("COMPLETED", "SUCCEEDED"), "end.sql")
    (report,) = project.json("validate", *files, "--fix", code=1)["chains"]
    stall = report["findings"][0]
    assert (stall["code"], stall["file"], stall["line"]) == ("stall", "end.sql", 1)
    assert stall["simulate"] == ["chainflow simulate s.sql end.sql --fail a"]
    assert stall["fix"][0] == "DBMS_SCHEDULER.DEFINE_CHAIN_RULE('c', 'a FAILED', 'END 1');"
    assert all(call in project.cli("validate", *files, code=1).stdout for call in stall["fix"])
    assert "line 1 of end.sql: a SUCCEEDED -> END" in project.cli("simulate", *files).stdout
    project.write("fix.sql", "\n".join(stall["fix"]))
    assert (
        project.cli("validate", *files, "fix.sql").stdout == "c: proved: every run ends (1 step, 4 rules)\n"
    )


def test_validate_names_what_it_cannot_know_and_an_export_settles_it(project):
    script(project, "ds.define_chain_rule('c', pkg.all_done, 'END');", "ddl/s.sql")
    assert project.cli("validate", "ddl", code=1).stdout.splitlines() == [
        "ddl/s.sql:1:39: error: the value of pkg.all_done is known only when the script runs."
        " For a verdict, also name a CSV export of USER_SCHEDULER_CHAIN_RULES. [run-time]",
        "    1 | dbms_scheduler.define_chain_rule('c', pkg.all_done, 'END');",
        "      |                                       ^^^^^^^^^^^^",
        "",
        "c: undecided: its steps and rules cannot all be known from the text",
    ]
    project.write(
        "rules.csv", "CHAIN_NAME,CONDITION,ACTION\nC,TRUE,START A\nC,A COMPLETED,END A.ERROR_CODE\n"
    )
    assert project.json("validate", "ddl", "rules.csv")["chains"][0]["verdict"] == "proved"


def test_many_missing_programs_are_one_warning(project):
    steps = "".join(f"ds.define_chain_step('c', 's{n}', 'p{n}');" for n in range(4))
    findings = project.json("validate", script(project, CHAIN + steps))["chains"][0]["findings"]
    assert [each["message"] for each in findings if "program" in each["code"]] == [
        "5 programs are not defined here: p, p0, p1, p2, p3."
    ]


def test_a_file_that_cannot_be_read_is_named(project):
    (project.root / "old.sql").write_bytes(expanded(CHAIN).encode("utf-16"))
    assert "old.sql: error: this file has NUL bytes" in project.cli("validate", "old.sql", code=2).stdout
    project.cli("import", "old.sql", "--encoding", "utf-16")
    assert "there is no file 'gone.sql'" in project.cli("import", "gone.sql", code=2).stderr
