import json
from datetime import timedelta
from textwrap import dedent

import pytest

import chainflow
from chainflow.definitions.chain import Inherited
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain, read_pinned_chain
from chainflow.definitions.settings import read_settings
from chainflow.protocols.errors import InvalidDefinition

SHARED = "connections: {dwh: 'sqlite://'}\nchannels: {ops: 'json://localhost'}\npools: {db: 1}\n"


def load(settings, step="{run: x}", head="", profile=None):
    text = f"{dedent(head)}\nsteps:\n  s: {step}\nrules: ['TRUE -> START s', 's COMPLETED -> END']\n"
    return read_chain(
        Document(text, "c.yaml"), read_settings(dedent(settings) + "\n" + SHARED, profile=profile)
    )


def problems(*arguments, **named):
    with pytest.raises(InvalidDefinition) as caught:
        load(*arguments, **named)
    return [f"{each.position.file}:{each.position.line} {each.message}" for each in caught.value.problems]


def test_the_nearest_to_the_step_wins_and_env_is_merged():
    settings = """
        defaults: {step: {retries: 1, timeout: 1m, retry_delay: 1m, stop_grace: 1m, queue: a, env: {A: '1', B: '1'}}}
        programs: {p: {run: x, retry_delay: 4m, stop_grace: 4m, env: {B: '4', C: '4'}}}
        profiles: {prod: {defaults: {step: {retries: 2, timeout: 2m}}}}
    """
    head = "defaults: {step: {timeout: 3m, retry_delay: 3m, env: {B: '3', D: '3'}}}"
    step = load(settings, "{program: p, stop_grace: 5m, env: {C: '5'}}", head, "prod").steps["s"]
    minutes = [span / timedelta(minutes=1) for span in (step.timeout, step.retry_delay, step.stop_grace)]
    assert (step.queue, step.retries, *minutes) == ("a", 2, 3, 4, 5)
    assert step.env == {"A": "1", "B": "4", "C": "5", "D": "3"}


@pytest.mark.parametrize(
    ("step", "taken"),
    [
        ("{run: x}", {"pool", "env", "exit_codes"}),
        ("{python: 'm:f'}", {"pool", "env"}),
        ("{sql: SELECT 1}", {"pool", "connection"}),
        ("{wait: {event: e}}", set()),
        ("{notify: ops}", set()),
    ],
)
def test_a_default_applies_only_to_the_kinds_that_take_it(step, taken):
    settings = "defaults: {step: {pool: db, connection: dwh, env: {A: b}, exit_codes: {3: EMPTY}}}"
    assert {path[2] for path, _ in load(settings, step).inherited.defaults} == taken


@pytest.mark.parametrize(
    "step",
    [
        "{run: x, once: yes}",
        "{program: pay}",
        "{program: careful, run: x}",
        "{sql: SELECT 1, connection: dwh, transaction: false}",
    ],
)
def test_no_default_repeats_what_cannot_be_taken_back(step):
    settings = """
        defaults: {step: {retries: 3, restart_on_recovery: true, on_restart: rerun, timeout: 1h}}
        programs: {pay: {run: x, once: true}, careful: {once: true}}
    """
    found = load(settings, step).steps["s"]
    assert (found.retries, found.recovers, found.on_restart) == (0, False, "keep")
    assert found.timeout == timedelta(hours=1)


def test_a_steps_own_retries_outweigh_a_default_of_once_but_clash_with_a_programs():
    assert not load("defaults: {step: {once: true}}", "{run: x, retries: 2}").steps["s"].once
    (problem,) = problems("programs: {p: {once: true}}", "{program: p, run: x, retries: 2}")
    assert "'once' forbids" in problem


def test_chains_and_jobs_take_the_defaults_that_suit_them():
    settings = """
        defaults:
          chain:
            owner: data
            on_stale: rerun
            notify: {failed: ops}
            params: {day: {type: date, default: '{{ planned.date() }}'}}
          job: {catch_up: none, restart_delay: 1m, timezone: Asia/Tokyo, params: {region: eu}}
    """
    head = """
        notify: {succeeded: ops}
        params: {file: {default: '{{ day }}.csv'}}
        jobs: {timed: {schedule: '0 2 * * *', restarts: 1}, fed: {trigger: {event: e}}}
    """
    chain = load(settings, head=head)
    spec, timed, fed = chain.spec, chain.spec.jobs["timed"], chain.spec.jobs["fed"]
    assert (spec.owner, spec.on_stale, list(spec.params)) == ("data", "keep", ["day", "file"])
    assert [each.to for each in (*spec.notify.failed, *spec.notify.succeeded)] == [("ops",), ("ops",)]
    assert (timed.catch_up, timed.restart_delay, timed.params) == ("none", timedelta(minutes=1), {})
    assert (fed.catch_up, str(fed.timezone)) == (None, "Asia/Tokyo")


def test_a_default_parameter_sees_the_chains_own_version_of_another():
    settings = "defaults: {chain: {params: {day: {default: a}, file: {default: '{{ day }}.csv'}}}}"
    chain = load(settings, head="params: {day: {default: b}, copy: {default: '{{ file }}.bak'}}")
    assert list(chain.spec.params) == ["day", "file", "copy"]


def test_a_default_that_needs_a_parameter_is_left_out_where_there_is_none():
    chain = load("defaults: {step: {env: {DAY: '{{ day }}', A: b}}}")
    assert chain.steps["s"].env == {"A": "b"}
    assert [each.position.file for each in chain.unsuitable_defaults] == ["chainflow.yaml"]


def test_a_program_may_hold_only_shared_keys():
    settings = "programs: {dbt: {env: {TARGET: dev}, timeout: 1h, connection: dwh}, whole: {run: x}}"
    step = load(settings, "{program: dbt, run: dbt test}").steps["s"]
    assert (step.run, step.env, step.program, step.connection) == (
        ("dbt", "test"),
        {"TARGET": "dev"},
        "dbt",
        None,
    )
    assert load(settings, "{program: dbt, sql: SELECT 1}").steps["s"].connection == "dwh"
    assert "holds only shared keys" in problems(settings, "{program: dbt}")[0]
    assert "a step does one thing" in problems(settings, "{program: whole, run: y}")[0]


def test_steps_that_share_an_anchor_do_not_share_their_defaults():
    text = "steps: {a: &s {run: x}, b: {<<: *s, once: true}, c: *s}\nrules: TRUE -> END"
    chain = read_chain(Document(text, "c.yaml"), read_settings("defaults: {step: {retries: 2}}"))
    assert [step.retries for step in chain.steps.values()] == [2, 0, 2]
    assert chain.document.written.data["steps"]["a"] == {"run": "x"}


@pytest.mark.parametrize(
    ("settings", "head", "problem"),
    [
        (
            "defaults: {step: {retrys: 1}}",
            "",
            "chainflow.yaml:1 unknown key 'retrys'. Did you mean 'retries'?",
        ),
        ("defaults: {steps: {}}", "", "chainflow.yaml:1 unknown key 'steps'."),
        ("defaults: {step: {run: x}}", "", "chainflow.yaml:1 'run' cannot have a default."),
        ("defaults: {job: {restarts: many}}", "", "chainflow.yaml:1 'restarts' wants a whole number"),
        ("defaults: {step: {pool: dbs}}", "", "chainflow.yaml:1 chainflow.yaml has no pool 'dbs'."),
        (
            "defaults: {step: {env: {A: '{{ vars.a }}'}}}",
            "",
            "chainflow.yaml:1 chainflow.yaml has no var 'a'.",
        ),
        ("", "defaults: {step: {timeout: soon}}", "c.yaml:1 "),
        ("", "defaults: {step: {env: {A: '{{ day }}'}}}", "c.yaml:1 a template here cannot see 'day'."),
        (
            "vars: {a: '${NO_SUCH}'}\ndefaults: {step: {env: {A: '{{ vars.a }}'}}}",
            "",
            "chainflow.yaml:2 the var 'a'",
        ),
        ("vars: {a: '${file:key}'}", "", "chainflow.yaml:1 a var can read only"),
        ("vars: {a: '${PW}'}\nbroker: redis://:${PW}@host", "", "chainflow.yaml:1 PW holds a password"),
        ("profiles: {prod: {conections: {}}}", "", "chainflow.yaml:1 a profile has no key 'conections'."),
        ("profiles: {../up: {}}", "", "chainflow.yaml:1 '../up' cannot name a profile."),
        ("chains: ../other/*.yaml", "", "chainflow.yaml:1 chains lie inside the workspace."),
    ],
)
def test_a_mistake_points_at_the_file_that_holds_it(settings, head, problem):
    (found,) = problems(settings, head=head)
    assert found.startswith(problem)


def test_the_digest_changes_only_with_what_the_chain_takes():
    plain = load("").digest
    assert load("vars: {a: b}\ndefaults: {step: {connection: dwh}, job: {restarts: 1}}").digest == plain
    assert len({plain, *(load(f"defaults: {{step: {{retries: {n}}}}}").digest for n in (1, 2))}) == 3
    assert len({load(f"vars: {{a: {value}}}", "{run: 'x {{ vars.a }}'}").digest for value in "bc"}) == 2


def test_a_pinned_chain_needs_no_settings():
    settings = """
        vars: {inbox: /in box}
        defaults: {step: {retries: 2}, chain: {tags: [a]}}
        programs: {p: {env: {A: '{{ vars.inbox }}'}}}
        profiles: {prod: }
    """
    chain = load(settings, "{program: p, run: 'ls {{ vars.inbox }}'}", profile="prod")
    stored = Inherited(**json.loads(json.dumps(chain.inherited.as_json())))
    pinned = read_pinned_chain(chain.document.text, chain.file, chain.programs, stored)
    assert (pinned.digest, pinned.steps, pinned.attribution) == (chain.digest, chain.steps, chain.attribution)
    assert pinned.steps["s"].run == ("ls", "/in box")


def test_a_parameter_may_still_be_called_vars():
    chain = load("vars: {a: b}", "{run: 'x {{ vars.upper() }}'}", "params: {vars: {default: v}}")
    assert chain.steps["s"].run == ("x", "{{ vars.upper() }}")
    assert load("programs: {p: {run: 'x {{ vars.year }}'}}", "{program: p}", "params: {vars: {type: date}}")


def test_vars_reach_every_kind_of_template():
    head = """
        params: {day: {type: date, default: '{{ vars.day }}'}, n: {type: int, default: '1'}}
        needs: {chain: other, date: '{{ day | add_days(vars.lag | int) }}', params: {n: '{{ vars.lag }}'}}
        notify: {missed: {to: ops, title: 'late {{ vars.lag }}'}}
        jobs: {j: {trigger: {file: '{{ vars.day }}/*.csv'}, params: {n: '{{ vars.lag }}'}}}
    """
    spec = load("vars: {day: 2026-03-02, lag: -1}", head=head).spec
    assert spec.params["day"].default == "2026-03-02"
    assert (spec.needs[0].date, spec.needs[0].params) == ("{{ day | add_days('-1' | int) }}", {"n": "-1"})
    assert spec.notify.missed[0].title == "late -1"
    assert (spec.jobs["j"].trigger.file, spec.jobs["j"].params) == ("2026-03-02/*.csv", {"n": "-1"})


@pytest.mark.parametrize(
    ("own", "run", "wanted"),
    [
        ("", "true", ("day",)),
        ("params: {month: {type: date}}", "echo a day", ("month",)),
        ("params: {month: {type: date}}", "echo {{ day }}", ("day", "month")),
    ],
)
def test_a_default_date_does_not_become_a_second_business_date(project, own, run, wanted):
    project.write("chainflow.yaml", "defaults: {chain: {params: {day: {type: date}}}}")
    project.one_step({"run": run}, own)
    assert chainflow.load("c").params == wanted
