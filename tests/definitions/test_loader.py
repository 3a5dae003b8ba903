import random
from pathlib import Path

import pytest
import yaml

from chainflow.definitions import loader
from chainflow.definitions.loader import MAX_PROBLEMS, read_pinned_chain
from chainflow.protocols.errors import InvalidDefinition
from tests.definitions.texts import REST, RULES, problems, read, with_step

EXAMPLE = (Path(__file__).parents[2] / "chains/nightly_load.yaml").read_text(encoding="utf-8")
EVERY_KIND = """
params: {day: {type: date, default: "{{ planned.date() }}"}}
notify: {failed: [ops, {to: mail, title: "{{ step }}"}], exit_status: {NO_DATA: ops}}
steps:
  a: {run: [x, "{{ day }}"], exit_codes: {4: NO_DATA}, pool: db, partition: {values: [n, s]}}
  b: {wait: {file: in.csv, steady: 1s}, timeout: 1h}
  c: {sql: "select :day", connection: dwh}
  d: {program: greet, env: {A: b}}
  e: {notify: {to: ops, message: hi}}
  f: {chain: other, params: {day: "{{ day }}"}}
rules: ["TRUE -> START a, b, c, d, e, f", "a COMPLETED -> END"]
jobs: {j: {schedule: "@daily", timezone: UTC, params: {day: 2026-01-01}, notify: {missed: ops}}}
"""


def test_every_problem_is_reported_in_one_go_and_in_order():
    assert problems("""
        params:
          day: {type: date}
        steps:
          load: {run: "x {{ dy }}", retires: 2}
          LOAD: {shell: a, python: "m:f"}
        rules: |
          TRUE -> START lod
        jobs:
          nightly: {schedule: "@daily", timezone: Berlin}
        params: {}
    """) == [
        "4:21 a template here cannot see 'dy'. Did you mean 'day'?",
        "4:29 unknown key 'retires'. Did you mean 'retries'?",
        "5:3 'LOAD' and 'load' are one name, since names ignore case. Rename one of them.",
        "5:20 a step does one thing, but this has 'shell' and 'python'. Split it.",
        "7:17 there is no step 'lod'. Did you mean 'LOAD'?",
        "9:3 parameter 'day' has no default, so this job must give it under 'params'.",
        "9:43 'Berlin' is not a time zone. Did you mean 'Europe/Berlin'?",
        "10:1 'params' is already given on line 1. Remove or rename one of them.",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# nothing", ["1:1 this file needs the key 'steps'.", "1:1 this file needs the key 'rules'."]),
        ("- a", ["1:1 this file wants a mapping of keys to values, but got a list."]),
        ("stpes: {a: {run: x}}\n" + RULES, ["1:1 unknown key 'stpes'. Did you mean 'steps'?"]),
        ("steps: {a: {run: x}}\nrules:\n  TRUE -> START a\n  a COMPLETED -> END", ["2:1 YAML has joined these rules into one line. Write 'rules: |' and one rule to a line."]),
        ("steps: {a: {run: x}}\nrules:\n- TRUE: START a", ["3:3 a rule is text, like 'TRUE -> START a', but this is a mapping. Put it in quotes."]),
        ("steps: {a: &a {run: x, retries: x}, b: *a}\n" + RULES, ["1:33 'retries' wants a whole number, but got 'x'."]),
        (with_step("{program: dated}"), ["2:16 program 'dated' does not fit this chain: a template here cannot see 'day'. The names it can see are: planned, run, steps, partition."]),
    ],
)  # fmt: skip
def test_one_slip_gets_one_message(text, expected):
    assert problems(text) == expected


def test_a_flood_of_problems_is_cut_short():
    found = problems(
        "steps:\n  a: {run: x}\n" + "".join(f"  s{n}:\n" for n in range(MAX_PROBLEMS + 30)) + RULES
    )
    assert len(found) == MAX_PROBLEMS + 1
    assert found[-1].endswith("30 more problems follow from here. Mend those above first.")


def test_too_many_steps_are_refused_before_any_is_checked(monkeypatch):
    monkeypatch.setattr(loader, "MAX_STEPS", 2)
    assert problems("steps: {a: , b: , c: }") == [
        "1:1 3 steps are too many. The limit is 2; split the chain."
    ]


def test_a_chain_is_named_after_its_file_unless_it_says_otherwise():
    assert (read(REST).name, read("chain: 007\n" + REST).name) == ("c", "007")


def test_a_pinned_chain_needs_no_settings_and_its_digest_covers_its_programs():
    chain = read(with_step("{program: greet, pool: db}"))
    pinned = read_pinned_chain(chain.document.text, chain.file, chain.programs)
    assert (pinned.digest, pinned.steps["a"].run) == (chain.digest, ("hello",))
    assert (
        read_pinned_chain(chain.document.text, chain.file, {"greet": {"run": "bye"}}).digest != chain.digest
    )


def is_accepted(text):
    """Any other exception than ours fails the test, and so does a problem that points outside the file."""
    try:
        read(text)
    except InvalidDefinition as error:
        lines = [problem.position.line for problem in error.problems]
        assert lines
        assert all(1 <= line <= len(text.splitlines()) + 1 for line in lines), text
        return False
    return True


def test_a_mistyped_file_gives_only_clean_errors():
    chance = random.Random(1)
    slips = [*"{}[]:,'\"\\#&*!|>-%@`\t\n \xa0\0é→", "{{", "}}", "{%", ": ", "\n  ", "<<: ", "- ", "", "", ""]
    accepted = []
    for _ in range(400):
        text = chance.choice([EXAMPLE, EVERY_KIND])
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(slips) + text[at + chance.choice([0, 1, 5]) :]
        accepted.append(is_accepted(text))
    assert 0 < sum(accepted) < len(accepted)


def places(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@pytest.mark.parametrize(
    "odd",
    [None, "", "{{", "9" * 5000, [], [["x"]], [None], {}, {"x": {"y": None}}],
    ids=lambda odd: repr(odd)[:20],
)
def test_any_value_in_any_place_gives_only_clean_errors(odd):
    data = yaml.load(EVERY_KIND, yaml.BaseLoader)
    assert is_accepted(EVERY_KIND)
    accepted = []
    for holder, key in places(data):
        kept, holder[key] = holder[key], odd
        accepted.append(is_accepted(yaml.dump(data, Dumper=yaml.CSafeDumper).replace(" null\n", "\n")))
        holder[key] = kept
    assert not all(accepted)
