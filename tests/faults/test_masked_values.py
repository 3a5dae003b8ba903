"""A value that happens to hold a secret reaches later steps exactly, while the store and the screens have none."""

import json
from itertools import pairwise

import pytest

import chainflow
from chainflow.store.views import QUERIES
from tests.faults.crashes import processes_in
from tests.project import eventually, states, step

WORK = """
    import json, os
    from pathlib import Path

    def note(name, value):
        with open(f"{name}.seen", "a") as file:
            print(json.dumps(value), file=file)

    def give(context):
        value = json.loads(Path("value.json").read_text())
        context.run_context["product"] = "by-product"
        context.counters["products"] = 3
        context.exit_status = "product_ok"
        return value

    def take(context):
        note("take", [context.output_of("give"), context.run_context, os.environ.get("GOT")])

    def flaky(context):
        note("flaky", context.step_context)
        context.step_context[f"product{len(context.step_context)}"] = "reproduce"
        assert Path("go").exists()

    def split():
        return {"product": ["prod", 1], "testuct": "testuct", "***uct": "***uct"}

    def part(context):
        assert context.partition != "testuct" or Path("go").exists()
        note("part", [context.partition, os.environ["CHAINFLOW_PARTITION"]])
        return context.partition
"""
GIVE = "give: {python: 'work:give'}"
GATE = "gate: {run: test -e go}"


@pytest.fixture(autouse=True)
def secrets(project, monkeypatch):
    monkeypatch.setenv("STAGE", "prod")
    monkeypatch.setenv("OTHER", "test")
    project.write(
        "chainflow.yaml", "connections: {dwh: 'sqlite:///dwh_${STAGE}.db', b: 'sqlite:///${OTHER}.db'}"
    )
    project.write("work.py", WORK)
    project.write("value.json", '{"name": "product"}')


def in_sequence(project, *steps, name="c", head=""):
    names = [text.partition(":")[0] for text in steps]
    rules = [f"TRUE -> START {names[0]}", f"{names[-1]} SUCCEEDED -> END", "OTHERWISE -> END 1"]
    rules += [f"{before} SUCCEEDED -> START {after}" for before, after in pairwise(names)]
    lines = [head, "steps:", *(f"  {text}" for text in steps), f"rules: {json.dumps(rules)}"]
    project.chain("\n".join(lines), name)


def seen(project, name):
    return [json.loads(line) for line in project.read(f"{name}.seen").splitlines()]


def assert_hidden(project, *secrets):
    commands = [["status"], *(["view", name] for name in QUERIES)]
    commands += [["show", run] for (run,) in project.sql("SELECT id FROM runs")]
    said = "".join(project.cli(*c).output + project.cli(*c, "--format", "json").output for c in commands)
    files = [file for file in project.folder.state.rglob("*") if file.is_file()]
    for secret in secrets or ["prod"]:
        assert [line for line in said.splitlines() if secret in line] == []
        assert [file.name for file in files if secret.encode() in file.read_bytes()] == []
    assert "$masked" not in said


def test_outputs_contexts_counters_and_statuses_reach_a_later_step_after_a_restart(project):
    value = {
        "product": ["a prod b", {"testuct": 1, "***uct": 2, "product": 3}],
        "text": "${HOME} ${STAGE} ***",
    }
    project.write("value.json", json.dumps(value))
    got = "{{ steps.give.exit_status }} {{ steps.give.counters | list }} {{ run.context.values() | list }}"
    in_sequence(project, GIVE, GATE, f"take: {{python: 'work:take', env: {{GOT: '{got}'}}}}")
    project.cli("run", "c", code=1)
    project.write("go", "")
    assert project.spawn("restart", 1).wait() == 0
    assert seen(project, "take") == [
        [value, {"product": "by-product"}, "product_ok ['products'] ['by-product']"]
    ]
    give = step(project.json("show", 2), "give")
    assert (give["exit_status"], give["output"]["***uct"][0]) == ("***uct_ok", "a *** b")
    assert_hidden(project)


def test_the_python_api_gives_plain_masked_text(project):
    in_sequence(project, GIVE)
    give = chainflow.run("c").steps["give"]
    assert (give.output, give.exit_status, give.counters) == ({"name": "***uct"}, "***uct_ok", {"***ucts": 3})


def test_a_step_context_comes_back_to_retries_and_restarts(project):
    in_sequence(project, "flaky: {python: 'work:flaky', retries: 1, retry_delay: 10ms}")
    project.cli("run", "c", code=1)
    project.write("go", "")
    project.cli("restart", 1)
    assert seen(project, "flaky") == [
        {f"product{n}": "reproduce" for n in range(count)} for count in range(3)
    ]
    assert_hidden(project, "product", "reproduce")


@pytest.mark.parametrize("test", ["give EXIT_STATUS = 'PRODUCT_OK'", ":give.exit_status LIKE 'PRO%OK'"])
def test_rules_see_the_real_exit_status_and_a_restart_keeps_what_it_started(project, test):
    project.chain(f"""
        steps:
          {GIVE}
          pay: {{shell: echo 1 >> pay.seen}}
          {GATE}
        rules: |
          TRUE -> START give
          {test} -> START pay
          pay SUCCEEDED -> START gate
          gate SUCCEEDED -> END
          OTHERWISE -> END 1
    """)
    assert states(project.json("run", "c", code=1))["pay"] == "SUCCEEDED"
    project.write("go", "")
    project.cli("restart", 1)
    assert seen(project, "pay") == [1]
    assert_hidden(project)


def test_a_rule_that_is_added_before_a_restart_sees_the_real_exit_status(project):
    chain = f"steps: {{{GIVE}}}\nrules: ['TRUE -> START give', \"give EXIT_STATUS = 'X' -> END\", 'OTHERWISE -> END 1']"
    project.chain(chain)
    project.cli("run", "c", code=1)
    project.chain(chain.replace("'X'", "'PRODUCT_OK'"))
    assert step(project.json("restart", 1), "give")["attempts"] == 0


def test_parts_keep_their_values_and_names_although_they_look_alike(project):
    split = "give: {python: 'work:part', partition: {function: 'work:split'}}"
    in_sequence(project, split, "take: {python: 'work:take'}")
    project.cli("run", "c", code=1)
    project.write("go", "")
    project.cli("restart", 1)
    expected = [[["prod", 1], '["prod", 1]'], ["testuct", "testuct"], ["***uct", "***uct"]]
    assert sorted(seen(project, "part"), key=str) == sorted(expected, key=str)
    assert seen(project, "take")[0][0] == {"product": ["prod", 1], "testuct": "testuct", "***uct": "***uct"}
    assert_hidden(project, "product", "testuct")


@pytest.mark.parametrize("method", ["files: 'in/*'", "values: ['in/{{ steps.give.output.name }}']"])
def test_a_part_opens_its_file(project, method):
    project.write("in/product", "1\n")
    copy = f"copy: {{run: 'cp {{{{ partition }}}} copy.seen', partition: {{{method}}}}}"
    in_sequence(project, GIVE, copy)
    project.cli("run", "c")
    assert seen(project, "copy") == [1]
    assert_hidden(project)


def test_a_nested_chain_gets_its_parameters_and_gives_its_outputs_across_a_restart(project, monkeypatch):
    monkeypatch.setenv("OTHER", "7391")
    project.write("value.json", '{"name": "product", "number": "73910"}')
    echo = "echo: {run: [sh, -c, 'echo 1 >> echo.seen; echo \"all=$0\" > $CHAINFLOW_OUTPUT', '{{ file }} {{ n + 1 }}']}"
    in_sequence(project, echo, GATE, name="leaf", head="params: {file: {}, n: {type: int}}")
    head = "params: {name: {}, n: {type: int}, file: {default: '{{ name }}.csv'}}"
    in_sequence(project, "leaf: {chain: leaf}", name="inner", head=head)
    nest = "nest: {chain: inner, params: {name: '{{ steps.give.output.name }}', n: '{{ steps.give.output.number }}'}}"
    in_sequence(
        project,
        GIVE,
        nest,
        "take: {python: 'work:take', env: {GOT: '{{ steps.nest.output.leaf.echo.all }}'}}",
    )
    project.cli("run", "c", code=1)
    project.write("go", "")
    project.cli("restart", 1)
    assert (seen(project, "echo"), seen(project, "take")[0][2]) == ([1], "product.csv 73911")
    assert project.json("show", 2)["params"] == {"name": "***uct", "n": "***0", "file": "***uct.csv"}
    assert_hidden(project)


def test_waits_look_for_the_real_file_and_key(project):
    project.write("in/product.csv", "1\n")
    in_sequence(
        project,
        GIVE,
        "file: {wait: {file: 'in/{{ steps.give.output.name }}.csv'}, timeout: 5s}",
        "copy: {run: 'cp {{ steps.file.output.path }} copy.seen'}",
        "event: {wait: {event: ok, key: '{{ steps.give.output.name }}'}, timeout: 200ms}",
    )
    assert states(project.json("run", "c", code=1))["copy"] == "SUCCEEDED"
    assert_hidden(project)
    project.cli("event", "ok", "--key", "product")
    project.cli("restart", 1)


def test_a_wait_that_is_resumed_without_its_secret_fails(project, monkeypatch):
    in_sequence(project, GIVE, "file: {wait: {file: '{{ steps.give.output.name }}'}}")
    driver = project.spawn("run", "c")
    eventually(lambda: project.folder.logs.exists())
    eventually(lambda: project.sql("SELECT 1 FROM run_steps WHERE note = 'waits for ***uct'"))
    driver.kill()
    driver.wait()
    eventually(lambda: not processes_in(project.root))
    monkeypatch.delenv("STAGE")
    assert "STAGE is not set" in step(project.json("resume", 1, code=1), "file")["error"]


def test_an_error_about_a_revealed_value_is_masked(project):
    in_sequence(project, GIVE, "s: {run: 'echo {{ steps.give.output.name | add_days(1) }}'}")
    assert "***uct" in step(project.json("run", "c", code=1), "s")["error"]
    assert_hidden(project)


@pytest.mark.parametrize(
    "take", ["{run: 'touch {{ steps.give.output.name }}.seen'}", "{python: 'work:take'}"]
)
def test_a_secret_that_has_changed_fails_the_step_until_it_is_put_back(project, monkeypatch, take):
    in_sequence(project, "give: {shell: 'echo name=${STAGE}uct > $CHAINFLOW_OUTPUT'}", GATE, f"take: {take}")
    project.cli("run", "c", code=1)
    project.write("go", "")
    monkeypatch.setenv("STAGE", "cond")
    assert "${STAGE}, which has changed" in step(project.json("restart", 1, code=1), "take")["error"]
    monkeypatch.delenv("STAGE")
    assert "STAGE is not set" in step(project.json("restart", 2, code=1), "take")["error"]
    assert list(project.root.glob("*.seen")) == []
    monkeypatch.setenv("STAGE", "prod")
    project.cli("restart", 3)
    assert (project.root / "product.seen").exists() or seen(project, "take")[0][0] == {"name": "product"}


def test_written_passwords_quoted_secrets_and_lines_of_a_file_come_back(project):
    project.write(
        "chainflow.yaml", "connections: {a: 'postgresql://u:hush%2Fa@db/x', b: 'sqlite:///${file:key}'}"
    )
    project.write("key", "hush one\n  hush two\n")
    value = ["hush/a", "hush%2Fa", "hush two", "hush one\n  hush two", "hush+one%0A++hush+two"]
    project.write("value.json", json.dumps(value))
    in_sequence(project, GIVE, "take: {python: 'work:take', env: {GOT: '{{ steps.give.output | tojson }}'}}")
    project.cli("run", "c")
    ((asked, _, rendered),) = seen(project, "take")
    assert asked == json.loads(rendered) == value
    assert_hidden(project, "hush")


def test_an_output_that_copies_the_stored_form_stays_as_it_is(project):
    in_sequence(project, GIVE, "take: {python: 'work:take'}")
    project.cli("run", "c")
    ((stored,),) = project.sql("SELECT output FROM run_steps WHERE name = 'give'")
    project.write("value.json", stored)
    project.cli("run", "c")
    assert seen(project, "take")[1][0] == json.loads(stored)


def test_the_size_limit_counts_the_real_value(project):
    project.write("value.json", json.dumps("prod" * 16_000))
    in_sequence(project, GIVE, "take: {python: 'work:take'}")
    project.cli("run", "c")
    assert seen(project, "take")[0][0] == "prod" * 16_000


def test_rejects_are_found_and_exported_as_they_were_read(project, monkeypatch):
    monkeypatch.setenv("OTHER", "chainflow")
    project.write("in/product.csv", "id,name\n1,a\nx,product\n")
    project.sql("CREATE TABLE t (id INTEGER, name TEXT)", "dwh_prod.db")
    chunk = {
        "read": {"csv": "{{ partition }}", "types": {"id": "int"}},
        "write": {"table": "t", "connection": "dwh"},
    }
    project.one_step({"chunk": chunk | {"skip_limit": 1}, "partition": {"files": "in/*.csv"}})
    project.cli("run", "c")
    project.cli("rejects", 1, "--export", "out.csv")
    assert project.read("out.csv").splitlines()[1].endswith(",x,product")


def test_once_holds_between_a_nested_run_with_a_masked_parameter_and_a_lone_one(project):
    pay = "pay: {shell: echo 1 >> pay.seen, once: true}"
    in_sequence(project, pay, name="post", head="params: {month: {}, name: {}}")
    nest = "nest: {chain: post, params: {name: '{{ steps.give.output.name }}'}}"
    in_sequence(project, GIVE, nest, head="params: {month: {}}")
    project.cli("run", "c", "-p", "month=1")
    assert "marked 'once'" in project.cli("run", "post", "-p", "month=1", "-p", "name=product", code=4).output
    project.cli("run", "post", "-p", "month=1", "-p", "name=conduct")
    assert seen(project, "pay") == [1, 1]


def test_a_restart_warns_of_a_file_with_a_masked_name_only_if_it_has_changed(project):
    project.write("in/product", "1\n")
    wait = "file: {wait: {file: 'in/{{ steps.give.output.name }}'}}"
    in_sequence(project, GIVE, wait, "gate: {run: test -e go, partition: {files: 'in/*'}}")
    project.cli("run", "c", code=1)
    assert "changed" not in project.cli("restart", 1, code=1).output
    project.write("in/product", "22\n")
    assert "in/***uct changed" in project.cli("restart", 2, code=1).output


def test_a_rehearsal_passes_the_real_value(project):
    project.write("chainflow.yaml", "")
    give = "give: {shell: 'echo name=product > $CHAINFLOW_OUTPUT', env: {U: 'x://u:prod@h'}, rehearse: safe}"
    check = "check: {run: [test, '{{ steps.give.output.name | length }}{{ steps.give.output.name[0] }}', =, 7p], rehearse: safe}"
    in_sequence(project, give, check)
    assert states(project.json("rehearse", "c")) == {"give": "SUCCEEDED", "check": "SUCCEEDED"}


def test_a_nested_load_of_files_whose_names_look_alike_resumes_exactly(project):
    project.write("in/product/prod.csv", "id\n1\n2\n")
    project.write("in/product/test.csv", "id\n3\n4\n5\n")
    project.sql("CREATE TABLE t (id INTEGER)", "dwh_prod.db")
    project.sql(
        "CREATE TRIGGER no BEFORE INSERT ON t WHEN new.id = 5 BEGIN SELECT raise(ABORT, 'no'); END",
        "dwh_prod.db",
    )
    chunk = {"read": {"csv": "{{ partition }}"}, "write": {"table": "t", "connection": "dwh"}, "size": 1}
    load = json.dumps({"chunk": chunk, "partition": {"files": "in/{{ folder }}/*"}})
    in_sequence(project, f"load: {load}", name="inner", head="params: {folder: {}}")
    in_sequence(project, GIVE, "nest: {chain: inner, params: {folder: '{{ steps.give.output.name }}'}}")
    project.cli("run", "c", code=1)
    assert len(project.sql("SELECT id FROM t", "dwh_prod.db")) == 4
    project.sql("DROP TRIGGER no", "dwh_prod.db")
    project.cli("restart", 1)
    assert project.sql("SELECT id FROM t ORDER BY id", "dwh_prod.db") == [(n,) for n in range(1, 6)]
    assert_hidden(project)
