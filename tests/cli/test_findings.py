"""What `validate` says, in whole, and what `--fix` does to a file."""

import shlex

import pytest


def chain(rules, head="", **steps):
    bodies = {"a": "{run: 'true'}", "b": "{run: 'true'}"} | steps
    lines = [head, "steps:", *(f"  {name}: {body}" for name, body in bodies.items() if body), "rules: |"]
    return "\n".join([*filter(None, lines), *(f"  {rule.strip()}" for rule in rules.split(";"))]) + "\n"


def findings(project, code=0, *options):
    return project.json("validate", "c", *options, code=code)["chains"][0]["findings"]


LINE = "TRUE -> START a; a SUCCEEDED -> START b; b SUCCEEDED -> END"
SOUND = f"{LINE}; OTHERWISE -> END 1"
ONE_GAP = "TRUE -> START a; a SUCCEEDED -> START b; b COMPLETED -> END b.ERROR_CODE"
STALL = "the run can stall if 'a' fails. Nothing is left running, and no rule starts a step or ends the run."


def test_a_stall_in_full(project):
    project.chain(chain(ONE_GAP))
    assert (
        project.cli("validate", code=1).stdout
        == f"""\
chains/c.yaml:6:3: error: {STALL} [stall]
    6 |   a SUCCEEDED -> START b
      |   ^^^^^^^^^^^^^^^^^^^^^^
  The run that leads there:
    1. a FAILED with code 1
  Replay it: chainflow simulate chains/c.yaml --fail a

With these rules added, every run ends. That is proved, and no run that succeeds now is changed.
    a FAILED -> END 1
    a STOPPED -> END 1
To add them: chainflow validate --fix chains/c.yaml
Or, outside Oracle, let the healthy branches finish first, with: OTHERWISE -> END 1

c: stalls: a run can get stuck (2 steps, 3 rules)
"""
    )
    (command,) = findings(project, 1)[0]["simulate"]
    assert project.json(*shlex.split(command)[1:], code=3)["state"] == "CHAIN_STALLED"
    assert project.cli("validate", "--format", "github", code=1).stdout.splitlines()[0] == (
        f"::error file=chains/c.yaml,line=6,col=3,title=stall::{STALL}%0AReplay it: {command}"
        "%0ATo fix it, add:%0A    a FAILED -> END 1%0A    a STOPPED -> END 1"
    )


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        (chain("TRUE -> START a, b; a NOT SUCCEEDED -> END 1"), "ends-at-start", "this END is true when the run begins, so no step ever starts. a NOT SUCCEEDED holds before 'a' has started: test that it has COMPLETED too."),
        (chain(SOUND, c="{run: x}"), "never-starts", "'c' can never start: no rule starts it."),
        (chain(f"{SOUND}; a ERROR_CODE = 3 -> END 3", a="{run: x, exit_codes: {3: EMPTY}}"), "never-fires", "this rule can never fire: in every run its condition is false, or an END comes first."),
        (chain("TRUE -> START a, b; OTHERWISE -> END 1"), "never-succeeds", "no run can succeed: if every step that starts succeeds, this END fails it. A rule may be missing."),
        (chain("TRUE -> START a, b; a SUCCEEDED -> END; OTHERWISE -> END 1"), "cuts-off", "this END can cut off 'b' and report success, even if every step that starts succeeds."),
        (chain("TRUE -> START a; a COMPLETED -> END; a FAILED -> END 2", b=None), "ends-disagree", "this END and the one on line 5 can hold at once with different codes, if 'a' fails. Here 2 wins, as the first that is not 0; Oracle may take either."),
        (chain("TRUE -> START a; a COMPLETED -> END", b=None), "hidden-failure", "the run can report success if 'a' fails. Let a failure lead to END 1 or, if this is intended, write 'silence: [hidden-failure]'."),
        (chain("TRUE -> START a, b; a SUCCEEDED AND b NOT COMPLETED -> END; OTHERWISE -> END 1"), "race", "whether the run succeeds, or fails here with code 1, depends on whether 'b' or 'a' finishes first."),
        (chain(SOUND, a="{wait: {event: go}}"), "endless-wait", "'a' waits for event go with no time limit, perhaps for ever. Give it a 'timeout'."),
        (chain(SOUND, a="{program: old}"), "disabled-program", "'a' will fail with code 27367, since its program 'old' is disabled."),
        (chain(SOUND, a="{chain: child}"), "nested-stall", "the nested chain of 'a' can stall, and OTHERWISE then ends this run. Validate chains/child.yaml."),
        (chain(SOUND.replace("TRUE", "SYSDATE > DATE '2030-01-01'")), "no-interval", "SYSDATE > DATE '2030-01-01' is read only when the run begins and when a step completes, so a change in between goes unseen. To wait for it, give the chain an 'evaluation_interval'."),
        (chain(SOUND.replace("TRUE", "SYSDATE > DATE '2030-01-01'"), "evaluation_interval: 1m"), "endless-poll", "the run polls for this rule with no time limit. The proof takes it that the wait comes to an end."),
    ],
)  # fmt: skip
def test_a_further_finding_is_told_and_can_be_silenced(project, text, code, message):
    project.write("chainflow.yaml", "programs: {old: {run: x, enabled: false}}")
    project.chain(chain(LINE), name="child")
    project.chain(text)
    assert [finding["message"] for finding in findings(project) if finding["code"] == code] == [message]
    project.chain(f"{text}silence: {code}")
    assert code not in [finding["code"] for finding in findings(project)]


@pytest.mark.parametrize(
    "text",
    [
        chain(SOUND),
        chain("TRUE -> START a; a FAILED -> START b; ANY(a, b) SUCCEEDED -> END; OTHERWISE -> END 1"),
        chain(
            "TRUE -> START a, b; ALL(a, b) SUCCEEDED -> END; ANY(a, b) FAILED OR ANY(a, b) STOPPED -> END 1"
        ),
        chain(f"{ONE_GAP}; a FAILED -> END 1", a="{run: x, skip: true}"),
    ],
)
def test_a_good_chain_is_quiet(project, text):
    project.chain(text)
    assert findings(project) == []


def test_checks_without_time_are_named(project):
    project.chain(chain(SOUND))
    (note,) = findings(project, 0, "--check-budget", 0)
    assert (note["code"], "hidden-failure" in note["message"]) == ("unchecked", True)


def test_many_unhandled_failures_are_one_finding(project):
    rules = ";".join(f"s{n} SUCCEEDED -> START s{n + 1}" for n in range(199))
    steps = {f"s{n}": "{run: x}" for n in range(200)}
    project.chain(chain(f"TRUE -> START s0; {rules}; s199 SUCCEEDED -> END", a=None, b=None, **steps))
    (finding,) = findings(project, 1)
    assert finding["message"].endswith("the failure of these 200 steps: s0, s1, s2, s3, s4 and 195 more.")


def test_an_intended_stall_is_a_warning(project):
    project.chain(chain(ONE_GAP, "on_stall: wait"))
    assert [(f["code"], f["severity"], f["fix"]) for f in findings(project)] == [("stall", "warning", [])]


def test_a_nested_stall_is_the_parents_until_the_child_is_fixed(project):
    project.chain(chain(LINE), name="child")
    project.chain(chain("TRUE -> START a; a COMPLETED -> END a.ERROR_CODE", a="{chain: child}", b=None))
    assert findings(project, 1)[0]["fix"] == [":a.state = 'STALLED' -> END 1"]
    assert [bool(result["added"]) for result in project.json("validate", "--fix")["chains"]] == [False, True]


def test_properties_are_proved_refuted_or_located(project):
    claims = "properties: [{never_start: b, unless: a SUCCEEDED}, {never_together: [a, B]}, {if: a FAILED, then: b COMPLETED}]"
    project.chain(chain(SOUND, claims))
    assert [finding["message"] for finding in findings(project, 1)] == [
        "this property does not hold: a run can be over with a FAILED, but without b COMPLETED, if 'a' fails."
    ]
    project.chain(chain(SOUND, "properties: [{never_start: x, unless: a FAILED OR y FAILED}]"))
    assert [(finding["line"], finding["column"]) for finding in findings(project, 2)] == [(1, 28), (1, 51)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("|\n   TRUE        -> START é  # go\n   é SUCCEEDED -> END\n\n# bye\n", "|\n   TRUE        -> START é  # go\n   é SUCCEEDED -> END\n   é FAILED    -> END 1\n   é STOPPED   -> END 1\n\n# bye\n"),
        ("\n- TRUE -> START é\n- é SUCCEEDED -> END # done", "\n- TRUE -> START é\n- é SUCCEEDED -> END # done\n- é FAILED -> END 1\n- é STOPPED -> END 1"),
        ("[TRUE -> START é, 'é SUCCEEDED -> END'] # done\n", "[TRUE -> START é, 'é SUCCEEDED -> END', \"é FAILED -> END 1\", \"é STOPPED -> END 1\"] # done\n"),
        ("TRUE -> START é\n", '["TRUE -> START é", "é SUCCEEDED -> END", "é FAILED -> END 1", "é STOPPED -> END 1"]\n'),
    ],
)  # fmt: skip
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_fix_adds_rules_and_changes_nothing_else(project, before, after, newline, encoding):
    def saved(rules):
        return f"# Mine.\nsteps: {{é: {{run: x}}}}\nrules: {rules}".replace("\n", newline).encode(encoding)

    file = project.root / "chains" / "c.yaml"
    file.write_bytes(saved(before))
    for _ in range(2):
        assert project.json("validate", "--fix")["chains"][0]["verdict"] == "proved"
        assert file.read_bytes() == saved(after)


def test_a_fix_that_would_be_long_is_otherwise(project):
    names = [f"load_the_table_number_{number}" for number in range(12)]
    steps = ", ".join(f"{name}: {{run: 'true'}}" for name in names)
    everyone = ", ".join(names)
    project.chain(
        f"steps: {{{steps}}}\nrules: |\n  TRUE -> START {everyone}\n  ALL({everyone}) SUCCEEDED -> END"
    )
    assert project.cli("validate", code=1).stdout.count("OTHERWISE -> END 1") == 1
    project.cli("validate", "--fix")
    assert project.read("chains/c.yaml").count("->") == 3
    assert "proved" in project.cli("validate").stdout
