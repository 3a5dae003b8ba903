"""Edits between a failure and its restart: the target ends with exactly the source's rows, or the restart is refused."""

import json

import pytest

from chainflow.cli.options import ExitCode
from tests.project import step

ROWS = list(range(1, 41))
RANGES = {"table": "src", "key": "id", "connection": "db", "parts": 2}
READ = {"table": "src", "key": "id", "connection": "db"}
WRITE = {"table": "t", "connection": "db"}
UPSERT = {"table": "keyed", "connection": "db", "upsert_on": ["id"]}
BY_REST = {"sql": "SELECT * FROM src WHERE id % 4 = CAST(:partition AS INT)", "key": "id", "connection": "db"}
CODE = """
    import json, os, signal

    def check(row):
        if os.path.exists(f"kill.{row['id']}"):
            os.kill(os.getpid(), signal.SIGKILL)
        if os.path.exists(f"fail.{row['id']}"):
            raise ValueError("not yet")
        return row

    def parts():
        return json.load(open("parts.json"))

    other_parts = parts
"""


@pytest.fixture(autouse=True)
def databases(project):
    project.write("m.py", CODE)
    connect(project)
    for file in ("d.db", "other.db"):
        project.sql("CREATE TABLE src (id INTEGER PRIMARY KEY, back INTEGER)", file)
        project.sql(f"INSERT INTO src VALUES {', '.join(f'({n}, {-n})' for n in ROWS)}", file)
        project.sql("CREATE TABLE t (id INTEGER, back INTEGER)", file)
        project.sql("CREATE TABLE keyed (id INTEGER PRIMARY KEY, back INTEGER)", file)


def connect(project, db="d.db"):
    urls = {"db": f"sqlite:///{db}", "alias": "sqlite:///./d.db?timeout=60", "other": "sqlite:///other.db"}
    project.write("chainflow.yaml", json.dumps({"connections": urls}))


def load(read=READ, write=WRITE, partition=None, **keys):
    chunk = {"read": read, "process": "m:check", "write": write, "size": 4} | keys
    return {"chunk": chunk} | ({"partition": partition} if partition else {})


def fail_at(project, row, definition, head="", how="fail"):
    project.one_step(definition, head)
    marker = project.write(f"{how}.{row}", "")
    project.cli("run", "c", code=1)
    marker.unlink()


def loaded(project, table="t"):
    return [n for (n,) in project.sql(f"SELECT id FROM {table} ORDER BY id", "d.db")]


def refusal(project, *arguments):
    """A refusal shows in the plan, and opens no run."""
    before = project.sql("SELECT count(*) FROM runs")
    (planned,) = project.json("restart", 1, "--plan", *arguments)["refusals"]
    assert planned in " ".join(project.cli("restart", 1, *arguments, code=ExitCode.REFUSED).stderr.split())
    assert project.sql("SELECT count(*) FROM runs") == before
    return planned


def ranges(**keys):
    return {"ranges": RANGES | keys}


# For each definition, edits with what the refusal says of them.
HARMFUL = {
    "whole": (
        load(),
        (load(partition=ranges()), "its partition was none"),
        (load(READ | {"key": "back"}), "the key was id and is now back"),
        (load(BY_REST | {"sql": "SELECT * FROM src WHERE id > 2"}), "the reader was table src"),
        (load(READ | {"connection": "other"}), "reads was connection 'db'"),
        (load(write=WRITE | {"connection": "other"}), "writes was connection 'db'"),
        (load(write=UPSERT), "the writer was table t and is now table keyed"),
        (load(write={"csv": "out.csv"}), "the writer was table t and is now csv"),
        ({"sql": "INSERT INTO t SELECT * FROM src", "connection": "db"}, "is now a sql step"),
    ),
    "ranges": (
        load(partition=ranges()),
        (load(partition=ranges(parts=4)), "parts: 2) and is now"),
        (load(partition=ranges(parts=1)), "parts: 2) and is now"),
        (load(partition=ranges(key="back")), "key: back"),
        (load(), "is now none"),
        (load(partition={"function": "m:parts"}), "is now function"),
    ),
    "values": (
        load(BY_REST, partition={"values": [0, 1, 2, 3]}),
        (load(BY_REST, partition={"values": [0, 1, 2]}), "what s[3] did"),
    ),
}


@pytest.mark.parametrize("kind", HARMFUL)
def test_an_edit_that_would_lose_or_double_rows_is_refused_until_it_is_taken_back(project, kind):
    before, *edits = HARMFUL[kind]
    fail_at(project, 34, before)
    for after, told in edits:
        project.one_step(after)
        message = refusal(project)
        assert told in message
        assert message.endswith("there twice, and start over: chainflow restart 1 --again")
    project.one_step(before)
    project.cli("restart", 1)
    assert loaded(project) == ROWS


HARMLESS = {
    "tuning, layout and another name for the database": (
        34,
        load(),
        load(
            {
                "sql": "select *\n  from src; -- all",
                "key": "id",
                "connection": "alias",
                "types": {"back": "int"},
            },
            WRITE | {"connection": "alias"},
            size=7,
            skip_limit=3,
        ),
    ),
    "nothing written": (1, load(), load(READ | {"key": "back"}, partition=ranges())),
    "values": (
        34,
        load(BY_REST, partition={"values": [0, 1, 2]}),
        load(BY_REST, partition={"values": [3, 2, 1, 0]}),
    ),
    "upsert and parts": (
        34,
        load(write=UPSERT, partition=ranges()),
        load(write=UPSERT, partition=ranges(parts=4)),
    ),
    "upsert and key": (34, load(write=UPSERT), load(READ | {"key": "back"}, UPSERT)),
    "upsert and no parts": (34, load(write=UPSERT, partition=ranges()), load(write=UPSERT)),
}


@pytest.mark.parametrize("edit", HARMLESS)
def test_a_harmless_edit_goes_on(project, edit):
    row, before, after = HARMLESS[edit]
    fail_at(project, row, before)
    project.one_step(after)
    assert step(project.json("restart", 1), "s")["counters"]["write"] == len(ROWS)
    assert loaded(project, after["chunk"]["write"]["table"]) == ROWS


def test_a_first_chunk_that_the_table_refused_does_not_count_as_written(project):
    project.sql("CREATE TRIGGER no BEFORE INSERT ON t BEGIN SELECT raise(ABORT, 'no'); END", "d.db")
    fail_at(project, 0, load(partition=ranges()))
    project.sql("DROP TRIGGER no", "d.db")
    project.one_step(load(partition=ranges(parts=3)))
    project.cli("restart", 1)
    assert loaded(project) == ROWS


def test_a_function_that_gives_other_parts_is_refused_with_the_whole_advice(project):
    project.write("parts.json", json.dumps([{"low": 1, "high": 21}, {"low": 21, "high": 41}]))
    fail_at(project, 37, load(partition={"function": "m:parts"}))
    project.one_step(load(partition={"function": "m:other_parts"}))
    project.write("parts.json", json.dumps([{"low": 1, "high": 41}]))
    assert "start over: chainflow restart 2 --again" in project.cli("restart", 1, code=1).output


def test_parts_that_are_renumbered_keep_their_checkpoints(project):
    quarters = [{"low": low, "high": low + 10} for low in (1, 11, 21, 31)]
    project.write("parts.json", json.dumps(quarters[2:]))
    fail_at(project, 37, load(partition={"function": "m:parts"}))
    project.one_step(load(partition={"function": "m:other_parts"}))

    project.write("parts.json", json.dumps([{"low": 1, "high": 41}]))
    assert "no longer has the same parts" in step(project.json("restart", 1, code=1), "s")["error"]

    project.write("parts.json", json.dumps(quarters))
    project.cli("restart", 1)
    assert loaded(project) == ROWS


def test_a_list_of_files_may_grow_but_not_lose_a_loaded_file(project):
    for name, ids in (("a/1", ROWS[:20]), ("a/2", ROWS[20:30]), ("b/3", ROWS[30:])):
        project.write(f"{name}.csv", "id\n" + "".join(f"{n}\n" for n in ids))
    read = {"csv": "{{ partition }}"}
    fail_at(project, 27, load(read, partition={"files": "a/*.csv"}))
    project.one_step(load(read, partition={"files": "./*/*.csv"}))
    assert "s[a/1.csv]" in refusal(project)
    project.one_step(load(read, partition={"files": "*/*.csv"}))
    project.cli("restart", 1)
    assert loaded(project) == ROWS


def test_an_input_file_may_move_but_not_be_swapped(project):
    project.write("other.csv", "id\n" + "".join(f"{n}\n" for n in reversed(ROWS)))
    file = project.write("in.csv", "id\n" + "".join(f"{n}\n" for n in ROWS))
    fail_at(project, 34, load({"csv": "in.csv"}))
    project.one_step(load({"csv": "other.csv"}))
    assert "the input file was in.csv and is now other.csv" in refusal(project)
    file.rename(project.root / "moved.csv")
    project.one_step(load({"csv": "moved.csv"}))
    project.cli("restart", 1)
    assert loaded(project) == ROWS


def test_a_connection_that_leads_elsewhere_now_is_refused(project):
    fail_at(project, 34, load(write=WRITE | {"connection": "alias"}))
    connect(project, db="other.db")
    assert "the database that it reads (connection 'db') is no longer the same" in refusal(project)


LIMIT = "params: {most: {type: int, default: 40, identifying: false}}"
UP_TO = BY_REST | {"sql": "SELECT * FROM src WHERE id <= :most"}


def test_only_a_parameter_that_the_query_binds_counts(project):
    fail_at(project, 34, load(UP_TO), LIMIT.replace("{most", "{note: {default: a, identifying: false}, most"))
    assert "the parameter most was '40' and is now '9'" in refusal(project, "-p", "most=9")
    project.cli("restart", 1, "-p", "note=b")
    assert loaded(project) == ROWS


def test_values_follow_their_parameters(project):
    fail_at(project, 34, load(BY_REST, partition={"values": ["0", "1", "2", "{{ most }}"]}), LIMIT)
    project.cli("restart", 1, "-p", "most=3")
    assert loaded(project) == ROWS


@pytest.mark.parametrize("values", [[0, 1, 2, 3], [3, 2, 1, 0]])
def test_finished_parts_are_not_kept_under_a_name_that_only_the_live_run_knows(project, values):
    def define(folder, values):
        steps = {
            "where": {"shell": "echo folder=out > $CHAINFLOW_OUTPUT"},
            "s": load(
                BY_REST,
                {"csv": "{{ steps.where.output.folder }}" + folder + "/{{ partition }}.csv"},
                {"values": values},
            ),
        }
        rules = ["TRUE -> START where", "where COMPLETED -> START s", "s COMPLETED -> END s.ERROR_CODE"]
        project.chain(json.dumps({"steps": steps, "rules": rules}))

    define("", [0, 1, 2, 3])
    marker = project.write("fail.34", "")
    project.cli("run", "c", code=1)
    marker.unlink()
    define("/new", values)
    said = project.cli("restart", 1, code=1).stderr
    assert "s[0] has finished, but the output file was out/0.csv and is now out/new/0.csv" in said
    assert "start over: chainflow restart 2 --again" in said
    define("", values)
    project.cli("restart", 2)
    lines = [line for rest in range(4) for line in project.read(f"out/{rest}.csv").splitlines()[1:]]
    assert sorted(int(line.split(",")[0]) for line in lines) == ROWS


def test_a_new_instance_with_no_identity_warns_of_the_rows_of_an_unfinished_one(project):
    fail_at(project, 34, load())
    assert "inserts the rows of t a second time" in " ".join(project.cli("run", "c").stderr.split())


def rename(project, old, new, file="chains/c.yaml"):
    text = project.read(file)
    for form in ("  {}:", "START {}'", "'{} COMPLETED", "END {}."):
        text = text.replace(form.format(old), form.format(new))
    project.write(file, text)


def test_a_renamed_step_does_not_insert_its_rows_again(project):
    fail_at(project, 34, load())
    rename(project, "s", "renamed")
    assert "it may be s under a new name" in refusal(project)
    project.sql("DELETE FROM t", "d.db")
    project.cli("restart", 1, "--redo", "renamed")
    assert loaded(project) == ROWS


def nest(project, definition, head):
    project.write("chains/inner.yaml", project.one_step(definition, head).read_text())
    project.one_step({"chain": "inner"}, LIMIT)


@pytest.mark.parametrize("head", [LIMIT, "params: {most: {type: int}}"])
def test_the_same_holds_inside_a_nested_chain(project, head):
    nest(project, load(UP_TO, partition=ranges()), head)
    marker = project.write("fail.34", "")
    project.cli("run", "c", code=1)
    marker.unlink()
    assert "was '40' and is now '9'" in refusal(project, "-p", "most=9")
    assert "s.s inserts from the top" in project.cli("restart", 1, "--again", "--plan").stderr
    rename(project, "s", "outer")
    assert "outer.s would insert" in refusal(project)
    project.write("chains/copy.yaml", project.read("chains/inner.yaml"))
    project.one_step({"chain": "copy"}, LIMIT)
    assert "s ran the chain inner and now runs copy" in refusal(project)
    nest(project, load(UP_TO, partition=ranges(parts=4)), head)
    assert refusal(project).startswith("s.s cannot go on")
    nest(project, load(UP_TO, partition=ranges()), head)
    project.cli("restart", 1)
    assert loaded(project) == ROWS


def test_a_sql_step_keeps_ranges_that_have_committed(project):
    copy = (
        "INSERT INTO t SELECT * FROM src WHERE (:low IS NULL OR id >= :low) AND (:high IS NULL OR id < :high)"
    )
    project.sql(
        "CREATE TRIGGER no AFTER INSERT ON t WHEN new.id = 34 BEGIN SELECT raise(ABORT, 'no'); END", "d.db"
    )
    fail_at(project, 0, {"sql": copy, "connection": "db", "partition": ranges()})
    project.sql("DROP TRIGGER no", "d.db")
    project.one_step({"sql": copy, "connection": "db", "partition": ranges(parts=4)})
    assert "what s[1] did would be done twice" in refusal(project)
    rename(project, "s", "renamed")
    assert "renamed may be s under a new name" in refusal(project)
    project.one_step({"sql": copy, "connection": "db", "partition": ranges()})
    project.cli("restart", 1)
    assert loaded(project) == ROWS


def test_a_half_done_run_of_the_first_release_resumes_and_is_guarded(project):
    fail_at(project, 34, load(partition=ranges()))
    project.sql("UPDATE run_steps SET context = json_remove(context, '$.chainflow_work') WHERE part_of = 's'")
    project.sql("UPDATE chainflow_checkpoints SET state = json_remove(state, '$.work')", "d.db")
    for edited in (load(partition=ranges(parts=4)), load(READ | {"connection": "other"}, partition=ranges())):
        project.one_step(edited)
        refusal(project)
    project.one_step(load(partition=ranges(), size=9))
    project.cli("restart", 1)
    assert loaded(project) == ROWS


@pytest.mark.parametrize("partition", [None, ranges()])
def test_again_warns_of_the_rows_of_a_killed_step_whose_counters_lag(project, partition):
    fail_at(project, 6, load(partition=partition), "params: {day: {default: mon}}", how="kill")
    project.sql("UPDATE run_steps SET counters = NULL")
    warning = "s inserts from the top, so its rows from before will be in t twice"
    assert warning in project.cli("run", "c", "--again", "--plan").stderr
    assert warning in project.cli("restart", 1, "--again").stderr
    assert "inserts the rows of t a second time" in project.cli("run", "c", code=ExitCode.REFUSED).stderr


@pytest.mark.parametrize(("row", "write"), [(1, WRITE), (34, UPSERT)])
def test_again_does_not_warn_if_no_row_would_be_doubled(project, row, write):
    fail_at(project, row, load(write=write))
    assert "twice" not in project.cli("restart", 1, "--again", "--plan").stderr
