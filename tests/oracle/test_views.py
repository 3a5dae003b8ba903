import pytest

from tests.oracle.scripts import CHAIN, chain, imported_chains, problems, rules

EXPORT = '''\
"CHAIN_NAME","RULE_OWNER","RULE_NAME","CONDITION","ACTION","COMMENTS"
"C","HR","SCHED_RULE$1","TRUE","START ""A"",""B""",""
"C","HR","SCHED_RULE$2","A COMPLETED AND
  B ERROR_CODE IN (0, 1)","END","Für; alle"
'''
RULES = ['TRUE -> START "A","B"', "A COMPLETED AND B ERROR_CODE IN (0, 1) -> END"]


@pytest.mark.parametrize(
    "text",
    [
        EXPORT,
        EXPORT.replace("\n", "\r\n").rstrip(),
        "sep=;\nRules of C;;\n\n" + EXPORT.replace('","', '";"').replace('A"";""B', 'A"",""B') + ";;;;;\n",
        EXPORT.replace('","', '"\t"').replace('A""\t""B', 'A"",""B') + "\n2 rows selected.\n",
        EXPORT.replace('"CHAIN_NAME"', "Chain name").replace(',""\n', ",(null)\n") + EXPORT,
        'action, condition\n"START ""A"",""B""", TRUE\nEND, "A COMPLETED AND B ERROR_CODE IN (0, 1)"\n',
    ],
)
def test_an_export_reads_alike_however_it_was_saved(text):
    assert rules(rules_csv=text) == RULES


def test_rules_keep_their_lines_and_comments():
    assert [(rule.line, rule.comment) for rule in chain(rules_csv=EXPORT).rule_set.rules] == [
        (2, None),
        (3, "Für; alle"),
    ]


def test_an_export_settles_what_a_script_left_open():
    script = f"""BEGIN ds.create_program('p', 'EXECUTABLE', '/bin/true', enabled => TRUE); {CHAIN}
        FOR r IN (SELECT * FROM t) LOOP ds.define_chain_step('c', r.name, 'p'); END LOOP; END;"""
    steps = "CHAIN_NAME,STEP_NAME,PROGRAM_NAME,EVENT_SCHEDULE_NAME,SKIP,TIMEOUT\nC,A,P,,TRUE,\nC,B,,READY,FALSE,+00 01:30:00.000000\n"
    found = chain(script, steps_csv=steps, rules_csv=EXPORT)
    a, b = found.steps.values()
    assert (a.run, a.skip, b.wait.event, b.timeout.total_seconds()) == (("/bin/true",), True, "READY", 5400)
    assert rules(script, rules_csv=EXPORT) == RULES


def test_one_export_may_hold_many_chains():
    text = EXPORT + EXPORT.partition("\n")[2].replace('"C"', '"D"')
    assert [(each.name, len(each.chain.rule_set.rules)) for each in imported_chains(rules_csv=text)] == [
        ("C", 2),
        ("D", 2),
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a,b\n1,2\n", "1:1: no header has the columns CONDITION and ACTION"),
        ("CONDITION,ACTION\n", "1:1: there are no rows under this header."),
        ("CONDITION,ACTION\nTRUE,START a,b\n", "2:1: this row has more cells than the header."),
        ("CONDITION,ACTION\nTRUE,\n", "2:1: this row has no ACTION."),
        (
            'CONDITION,ACTION\nTRUE,"START a\na COMPLETED,END\n',
            "2:1: this row is not CSV: a quote is never closed.",
        ),
        ("CONDITION,ACTION\nTRUE,START a\na COMPLETD,END\n", "3:3: expected"),
        ("CHAIN_NAME,STEP_NAME,SKIP\nC,A,perhaps\n", "2:5: SKIP wants TRUE or FALSE, but got 'perhaps'."),
        ("CHAIN_NAME,STEP_NAME\nC,A\n", "2:3: these are only the steps."),
    ],
)
def test_a_faulty_export_names_its_line(text, problem):
    (found,) = problems(x_csv=text)
    assert found.startswith(f"x.csv:{problem}")
