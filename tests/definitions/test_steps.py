from datetime import timedelta

import pytest

from tests.definitions.texts import problems, read, with_step


def step(text):
    return read(with_step(text)).steps["a"]


@pytest.mark.parametrize(
    ("text", "kind", "action"),
    [
        ("{run: \"cp 'a b' {{ planned | add_days(1) }}\"}", "run", "cp 'a b' {{ planned | add_days(1) }}"),
        ("{run: [echo, no, 007]}", "run", "echo no 007"),
        ("{run: \"grep '|' x\"}", "run", "grep | x"),
        ("{shell: 'a | b'}", "shell", "a | b"),
        ("{python: 'etl.sales:load'}", "python", "etl.sales:load"),
        ("{sql: 'select :planned', connection: dwh}", "sql", "select :planned"),
        ("{wait: {file: 'in/*.csv', steady: 30s}}", "wait", "file in/*.csv"),
        ("{wait: {event: paid, key: '{{ run }}'}}", "wait", "event paid with key {{ run }}"),
        ("{notify: {to: [ops, mail], message: Done}}", "notify", "to ops, mail: Done"),
    ],
)
def test_a_step_knows_its_kind_and_can_say_what_it_does(text, kind, action):
    assert (step(text).kind, step(text).action) == (kind, action)


def test_a_steps_own_keys_are_laid_over_its_programs():
    used = step("{program: greet, timeout: 1m, env: {B: own}}")
    assert (used.kind, used.run, used.retries) == ("run", ("hello",), 3)
    assert (used.timeout, used.env) == (timedelta(minutes=1), {"A": "1", "B": "own"})


def test_retries_back_off_up_to_an_hour():
    patient = step("{run: x, retry_delay: 10m, retry_backoff: 3}")
    assert [patient.delay_before_retry(n).total_seconds() for n in (1, 2, 3, 1000)] == [600, 1800, 3600, 3600]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "2:3 this step does nothing. Give it one of: run, shell, python, sql, chunk, chain, wait, notify, approve, program."),
        ("echo hi", '2:6 a step says what kind of work it is. Write it like {run: "echo hi"}.'),
        ("run:echo", "2:6 YAML reads 'run:' as part of a text. Put a space after the colon."),
        ("{run:echo}", "2:7 YAML reads 'run:echo' as one key. Put a space after the colon."),
        ("{run: echo a, b}", "2:20 YAML ends a value at a comma inside {...}, so 'b' became a key. Put the value in quotes."),
        ("{run: a, shell: b}", "2:15 a step does one thing, but this has 'run' and 'shell'. Split it."),
        ("{run: a, timout: 3}", "2:15 unknown key 'timout'. Did you mean 'timeout'?"),
        ("{run: 'a | b'}", "2:15 'run' uses no shell, so '|' would be a plain argument. Use 'shell', or quote it."),
        ("{run: []}", "2:7 'run' has an empty command. Name a program to run."),
        ("{run: [a, [b]]}", "2:16 an argument is text, but this is a list. Put it in quotes."),
        ("{run: \"a 'b\"}", "2:13 cannot split this command into arguments: no closing quotation."),
        ("{run: 'a {% if run %}b c{% endif %}'}", "2:12 each argument is rendered alone, so a {% ... %} block must stay within one. Put it in quotes."),
        ("{run: 'a {{ steps.b.output }}'}", "2:24 there is no step 'b'. The steps are: a."),
        ("{run: 'a {{ planed }}'}", "2:18 a template here cannot see 'planed'. Did you mean 'planned'?"),
        ("{shell: 'echo {{ planned }}'}", '2:20 a shell script is never rendered, so that no value can become code. Add env: {VALUE: "{{ planned }}"} and write "$VALUE" here.'),
        ("{python: etl.py}", "2:15 'etl.py' does not name a function. Write module:function, like etl:transform."),
        ("{sql: select 1}", "2:7 a 'sql' step needs a 'connection' to run on."),
        ("{sql: 'select {{ day }}', connection: dwh}", "2:20 SQL is never rendered; parameters are bound. Write :day, without quotes."),
        ("{sql: 'select :day', connection: dwh}", "2:20 there is no parameter 'day'. There are no parameters."),
        ("{sql: select 1, connection: DWH}", "2:22 chainflow.yaml has no connection 'DWH'. Did you mean 'dwh'?"),
        ("{program: greeet}", "2:7 chainflow.yaml has no program 'greeet'. Did you mean 'greet'?"),
        ("{run: a, timeout: 01:30}", "2:24 '01:30' could be 1h30m or 1m30s. Write the one you mean."),
        ("{run: a, timeout: 0}", "2:24 this span must be longer than zero. To have none, remove the key."),
        ("{run: a, retries: many}", "2:24 'retries' wants a whole number, but got 'many'."),
        ("{run: a, retries: -1}", "2:24 'retries' wants a number of at least 0, but got '-1'."),
        ("{run: a, retries: }", "2:15 'retries' has no value. Give it one, or remove the key."),
        ("{run: a, once: true, retries: 1}", "2:27 'retries' would execute the step again, which 'once' forbids. Remove one."),
        ("{run: a, env: {A-B: 1}}", "2:21 'A-B' cannot name an environment variable. Use letters, digits and _."),
        ("{wait: {}}", "2:7 a wait is for a 'file', an 'event' or a 'sql' query. Give it one of the three."),
        ("{wait: {file: a, event: b}}", "2:7 a wait is for a 'file', an 'event' or a 'sql' query. Give it one of the three."),
        ("{wait: {file: a, key: b}}", "2:23 'key' goes with 'event'. Remove it."),
        ("{wait: {event: a, steady: 1s}}", "2:24 'steady' goes with 'file'. Remove it."),
        ("{wait: in.csv}", "2:13 'wait' wants a mapping of keys to values, but got 'in.csv'. Write it like {file: 'in.csv'}."),
        ("{wait: {file: a}, env: {A: b}}", "2:24 'env' is for run, shell, python, chunk steps, not 'wait'. Remove it."),
        ("{run: a, partition: {}}", "2:15 a partition splits the work in one way. Give it one of: values, files, ranges, function, sql."),
        ("{run: a, partition: {values: [a], files: b}}", "2:15 a partition splits the work in one way. Give it one of: values, files, ranges, function, sql."),
        ("{run: a, partition: {values: []}}", "2:27 'values' wants at least one entry, but got an empty list."),
        ("{run: a, partition: {ranges: {table: t, key: k, connection: dwh}}}", "2:27 'ranges' needs the key 'parts'."),
        ("{run: a, partition: {ranges: {table: t, key: k, connection: dwh, parts: 10001}}}", "2:78 'parts' wants a number of at most 10000, but got '10001'."),
    ],
)  # fmt: skip
def test_a_mistake_is_located_and_says_what_to_do(text, problem):
    assert problems(with_step(text)) == [problem]
