"""Scripts as files: their encodings and folders, and the shared scripts that were once misread."""

from pathlib import Path

import pytest

from tests.oracle.scripts import CHAIN, expanded

FAULTS = Path(__file__).resolve().parents[3] / "shared" / "cases" / "faults"
WORDS = [("latin-1", "día"), ("cp1251", "загрузка"), ("cp949", "야간 적재"), ("shift_jis", "表ソ能")]


def save(project, text, encoding):
    (project.root / "s.sql").write_bytes(expanded(text).encode(encoding))


@pytest.mark.parametrize(("encoding", "word"), WORDS)
def test_the_encoding_of_comments_does_not_matter(project, encoding, word):
    save(project, f"REM {word}\n-- {word}\n/* {word}*/ {CHAIN}", encoding)
    assert project.json("validate", "s.sql")["chains"][0]["verdict"] == "proved"
    assert project.json("import", "s.sql")["chains"]


@pytest.mark.parametrize(("encoding", "word"), WORDS)
@pytest.mark.parametrize(
    "call",
    [
        "ds.set_attribute('c', 'comments', '{}');",
        "ds.create_program('p', 'PLSQL_BLOCK', 'BEGIN log(''{}''); END;');",
        "ds.define_chain_rule('c', 'TRUE', 'START a', 'r1', '{}');",
    ],
)
def test_import_copies_text_only_in_its_right_encoding(project, encoding, word, call):
    save(project, f"-- {word}{CHAIN}{call.format(word)}", encoding)
    project.cli("validate", "s.sql")
    refusal = project.cli("import", "s.sql", "--workspace", "new", code=2).stderr
    assert refusal.startswith(f"{project.root / 's.sql'}:6:")
    assert "--encoding" in refusal
    assert not (project.root / "new").exists()
    project.cli("import", "s.sql", "--encoding", encoding)
    assert word in project.read("chains/c.yaml") + project.read("chainflow.yaml")


def test_garbled_names_get_no_verdict(project):
    save(project, CHAIN + """ds.define_chain_step('c', '"dé"', 'p');""", "latin-1")
    assert "this text is garbled" in project.cli("validate", "s.sql", code=2).stdout
    assert (
        "'WE8' is not a known encoding" in project.cli("import", "s.sql", "--encoding", "WE8", code=2).stderr
    )


def test_a_folder_stands_for_the_scripts_below_it(project):
    first, _, last = expanded(CHAIN).rstrip().rpartition("\n")
    project.write("ddl/chains/1/steps.SQL", first)
    project.write("ddl/chains/2.sql/rules.pls", last)
    project.write("ddl/.old/broken.sql", "BEGIN dbms_scheduler.nope; END;")
    assert project.cli("validate", "ddl").stdout.endswith("c: proved: every run ends (1 step, 2 rules)\n")
    assert project.cli("graph", "ddl").stdout.startswith("flowchart")
    assert project.json("import", "ddl")["chains"] == [{"name": "c", "file": "chains/c.yaml"}]
    assert "there is no script in or below 'chains'" in project.cli("import", "chains", code=2).stderr


def test_the_name_of_a_chain_wins_over_a_folder_of_sql(project):
    project.chain("steps: {a: {run: x}}\nrules: [TRUE -> START a, a COMPLETED -> END a.ERROR_CODE]")
    project.write("c/sql/load.sql", "DELETE FROM t;")
    assert project.json("validate", "c")["chains"][0]["file"] == "chains/c.yaml"
    assert project.cli("graph", "c").stdout.startswith("flowchart")


def test_undocumented_procedures_exist(project):
    save(project, f"BEGIN ds.disable1_calendar_check(); {CHAIN} ds.show_errors(e); END;", "utf-8")
    assert project.json("validate", "s.sql")["chains"][0]["verdict"] == "proved"


@pytest.mark.skipif(not FAULTS.is_dir(), reason="the shared cases are not here")
def test_the_shared_scripts_give_their_right_values(project):
    def first_firing(script, job):
        todo = project.json("import", FAULTS / script, "--force")["todo"]
        assert [each for each in todo if each["code"] == "schedule"] == []
        return project.cli("next", job, "--after", "2030-01-01 00:00", "-n", 1).stdout

    for script in ("latin1_comment.sql", "generated_ddl.sql", "literal_list.sql"):
        assert project.json("validate", FAULTS / script)["chains"][0]["verdict"] == "proved"
    assert "'START step1'" in project.cli("validate", FAULTS / "bare_action.sql", code=2).stdout
    assert "2030-01-01 07:00" in first_firing("session_zone.sql", "j")
    assert "timezone: Asia/Tokyo" in project.read("chains/c.yaml")
    assert "2030-01-05 03:00" in first_firing("computed_start.sql", "weekly")
    assert "2030-01-01 22:00" in first_firing("computed_start.sql", "daily")
    assert "2030-01-01 02:00" in first_firing("null_end.sql", "j")
    assert "end:" not in project.read("chains/c.yaml")
