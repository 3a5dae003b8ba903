import pytest

from tests.oracle.scripts import CHAIN, chain, unknowns

NAMES = "TYPE t IS TABLE OF VARCHAR2(9); l t := t('x', 'y');"
COUNTED = "FOR i IN 1 .. l.COUNT LOOP step(l(i)); END LOOP;"


def script(declarations, code):
    step = "PROCEDURE step(s VARCHAR2) IS BEGIN ds.define_chain_step('c', s, 'p'); END;"
    types = "CREATE OR REPLACE TYPE hr.stored AS TABLE OF VARCHAR2(9);\n/"
    return f"{types}\nDECLARE {declarations} {step} BEGIN {CHAIN} {code} END;"


@pytest.mark.parametrize(
    ("declarations", "code"),
    [
        (NAMES, COUNTED),
        (NAMES, "FOR i IN l.FIRST .. l.LAST() LOOP step(l(i)); END LOOP;"),
        (NAMES, "FOR s IN VALUES OF l LOOP step(s); END LOOP;"),
        (NAMES, "FOR r IN (SELECT column_value FROM TABLE(l)) LOOP step(r.column_value); END LOOP;"),
        ("TYPE t IS VARRAY(2) OF CHAR; l t;", f"l := t('x'); l.EXTEND; l(l.LAST) := 'y'; {COUNTED}"),
        ("TYPE t IS TABLE OF CHAR INDEX BY PLS_INTEGER; l t;", f"l(2) := 'y'; l(1) := 'x'; {COUNTED}"),
        ("TYPE t IS TABLE OF INT INDEX BY VARCHAR2(9); l t; k CHAR;", "l('y') := 1; l('x') := 2; k := l.FIRST; WHILE k IS NOT NULL LOOP step(k); k := l.NEXT(k); END LOOP;"),
        ("l CONSTANT elsewhere := elsewhere('x', 'y');", COUNTED),
        ("l hr.stored;", f"l := hr.stored('x', 'y'); {COUNTED}"),
        ("", "FOR r IN (SELECT t.column_value AS s FROM TABLE(sys.odcivarchar2list('x', 'y')) t) LOOP step(r.s); END LOOP;"),
        ("", "FOR r IN (SELECT 1 n, 'x' s FROM dual UNION ALL SELECT 2, 'y' FROM dual) LOOP step(r.s); END LOOP;"),
    ],
)  # fmt: skip
def test_a_loop_over_a_list_in_the_text_is_followed(declarations, code):
    assert list(chain(script(declarations, code)).steps) == ["a", "x", "y"]


@pytest.mark.parametrize(
    "code",
    [
        f"l.DELETE(1); {COUNTED}",
        f"l(n) := 'z'; {COUNTED}",
        f"IF b THEN l(1) := 'z'; END IF; {COUNTED}",
        f"SELECT s BULK COLLECT INTO l FROM steps; {COUNTED}",
        f"fill(l); {COUNTED}",
        f"change(l(1)); {COUNTED}",
        f"FOR r IN (SELECT * FROM steps) LOOP l.EXTEND; END LOOP; {COUNTED}",
        "FOR r IN (SELECT column_value s FROM TABLE(l) WHERE f(1) = 1) LOOP step(r.s); END LOOP;",
        "FOR r IN (SELECT UPPER(column_value) s FROM TABLE(l)) LOOP step(r.s); END LOOP;",
        "FOR r IN (SELECT 'x' s FROM dual) LOOP r.s := f(); step(r.s); END LOOP;",
    ],
)
def test_a_list_that_may_have_changed_is_undecided(code):
    assert unknowns(script(NAMES, code))
