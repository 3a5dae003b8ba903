import pytest

from tests.oracle.scripts import (
    CHAIN,
    SOUND,
    chain,
    imported_chain,
    imported_chains,
    problems,
    remarks,
    rules,
    unknowns,
)

BLOCK = f"BEGIN {CHAIN} END;\n"
LOST = "ds.define_chain_rule('c', 'TRUE', 'END 9');"
QUOTED_LOST = LOST.replace("'", "''")


@pytest.mark.parametrize(
    "script",
    [
        BLOCK,
        BLOCK.replace("\n", "\r\n") + "/\r\n\x1a",
        BLOCK.replace("\n", "\r"),
        BLOCK.replace("    ", "\xa0\t"),
        CHAIN,
        CHAIN.replace("ds.", "exec SYS.ds.").replace(";", ""),
        CHAIN.replace("ds.", "CALL ds."),
        CHAIN.replace("ds.", "EXECUTE -\n ds.").replace(", ", ", -\n"),
        CHAIN.replace("ds.", "exec ds.").replace("(", "\n(").replace(", ", ",\n").replace(";", " -- done"),
        "exec " + " ".join(CHAIN.split()),
        BLOCK.replace("ds.", '"SYS" . "DBMS_SCHEDULER" /* ! */ . '),
        BLOCK.replace("'c'", "q'[c]'")
        .replace("'TRUE'", "nQ'!TRUE!'")
        .replace("'END'", "'E' || N'N' || CHR(68)"),
        BLOCK.replace("'c', 'a'", "'\"HR\".\"C\"', 'a'").replace("'c', 'TRUE'", "'hr.c', 'TRUE'"),
        BLOCK.replace("'c', 'a', 'p'", "'c', program_name => 'p', STEP_NAME => 'a'"),
        BLOCK.replace("'c'", "user || '.c'"),
        BLOCK.replace("'c'", "'&owner..c'"),
        "DEFINE name = 'c'\n" + BLOCK.replace("'c'", "'&&name'"),
        f"<<outer>> DECLARE n NUMBER; BEGIN <<inner>> BEGIN {CHAIN} END inner; EXCEPTION WHEN OTHERS THEN ds.drop_chain('c'); RAISE; END outer;",
        f"CREATE OR REPLACE EDITIONABLE PROCEDURE hr.build(p IN OUT NUMBER) AUTHID DEFINER AS {BLOCK}",
        f"CREATE PACKAGE p AS PROCEDURE build; END;\n/\nCREATE PACKAGE BODY p AS PROCEDURE build IS {BLOCK} END p;\n/\nexec p.build",
        "SQL> begin\n"
        + "".join(f"  {n}  {line}\n" for n, line in enumerate([*CHAIN.split("\n"), "end;", "/"], 2)),
    ],
)
def test_the_forms_of_one_chain_read_alike(script):
    assert rules(script) == SOUND


@pytest.mark.parametrize(
    "noise",
    [
        f"-- it's {LOST}\n",
        f"/* {LOST}\n/\n */",
        f"REM don't {LOST}\nPROMPT it's {LOST}\nSET TERMOUT OFF\nSPOOL o'brien.log\nWHENEVER SQLERROR EXIT\n",
        f"INSERT INTO t VALUES ('{QUOTED_LOST}', q'<{LOST}\n/\n>');\n",
        "SELECT CASE WHEN a / b > 1 THEN 'x' END\nFROM t\n/\n",
        "SELECT 1 FROM dual\n",
        "GRANT EXECUTE ON sys.dbms_scheduler TO hr;\n",
        "CREATE TRIGGER t BEFORE INSERT ON x FOR EACH ROW WHEN (new.a > 1) BEGIN :new.a := 1; END;\n",
        "CREATE FUNCTION f RETURN NUMBER IS CURSOR c IS SELECT 1 FROM t; BEGIN RETURN CASE WHEN 1 = 1 THEN 2 END; END;\n",
        "CREATE OR REPLACE JAVA SOURCE NAMED j AS class J { /* don't */ char c = '\\''; }\n/\n",
        "BEGIN this would ( not compile; END IF; END LOOP;\n/\n",
        "BEGIN FOR i IN 1..90000 LOOP FOR j IN 1..90000 LOOP x(i); END LOOP; END LOOP; END;\n",
        f"exec ds.create_job('j', 'PLSQL_BLOCK', 'begin {QUOTED_LOST} end;')\n",
        "PL/SQL procedure successfully completed.\n",
    ],
)
def test_all_else_is_passed_over(noise):
    assert rules(noise + BLOCK + noise) == SOUND


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("ds.define_chain_rule('c', 'a FAILED', 'END 1', 'HR.R2');", [SOUND[0], "a FAILED -> END 1"]),
        ("ds.drop_chain_rule('c', 'R2');", SOUND[:1]),
        ("ds.drop_chain('c'); ds.drop_program('p');", SOUND),
        ("ds.drop_chain_rule('c', 'r1'); ds.drop_chain_rule('c', 'r2');", SOUND),
        ("ds.drop_chain_step('c', 'a');", SOUND),
        ("exec ds.drop_chain_rule('c', 'r2')\nexec ds.drop_chain('c')", SOUND),
        (
            f"BEGIN {LOST} ds.drop_chain_rule('c', 'r2'); END; ds.drop_chain_rule('c', 'r1'); ds.drop_chain('c');",
            [SOUND[0], "TRUE -> END 9"],
        ),
        ("BEGIN ds.drop_chain_rule('c', 'r2'); ds.drop_chain('c'); END;", SOUND),
        (
            "ds.drop_chain_rule('c', 'r2'); ds.enable('c'); ds.drop_chain_rule('c', 'r1'); ds.drop_chain('c');",
            SOUND[:1],
        ),
        (
            "FOR r IN (SELECT * FROM v) LOOP ds.drop_chain_rule('c', r.name); END LOOP; ds.drop_chain('c');",
            SOUND,
        ),
        (
            "ds.drop_chain('c'); ds.create_chain('c'); ds.define_chain_rule('c', 'TRUE', 'START z');",
            ["TRUE -> START z"],
        ),
        (f"ds.drop_chain('c'); {LOST}", [*SOUND, "TRUE -> END 9"]),
        (f"BEGIN IF 1 > 2 THEN {LOST} END IF; RETURN; {LOST} END;", SOUND),
        (f"DECLARE PROCEDURE unused IS BEGIN {LOST} END; BEGIN NULL; END;", SOUND),
    ],
)
def test_changes_are_replayed_but_a_tear_down_erases_nothing(later, expected):
    assert rules(BLOCK + later) == expected


def test_helpers_loops_and_constants_are_followed_and_rules_point_at_their_callers():
    found = chain("""
        CREATE PACKAGE names AS c_chain CONSTANT VARCHAR2(9) := 'c'; END;
        /
        DECLARE
          l_all VARCHAR2(99);
          PROCEDURE rule(p_when VARCHAR2, p_then VARCHAR2 DEFAULT 'END') IS
          BEGIN ds.define_chain_rule(names.c_chain, p_when, p_then); END;
        BEGIN
          FOR i IN 1..2 LOOP
            ds.define_chain_step(names.c_chain, 's' || LPAD(i, 2, '0'), 'p');
            rule('TRUE', p_then => 'START s0' || TO_CHAR(i));
            IF l_all IS NOT NULL THEN l_all := l_all || ' AND '; END IF;
            l_all := l_all || 's0' || i || ' COMPLETED';
          END LOOP;
          rule(l_all);
        END;
    """)
    assert [(rule.line, str(rule)) for rule in found.rule_set.rules] == [
        (10, "TRUE -> START s01"),
        (10, "TRUE -> START s02"),
        (14, "s01 COMPLETED AND s02 COMPLETED -> END"),
    ]


@pytest.mark.parametrize(
    "guarded",
    [
        f"SELECT COUNT(*) INTO n FROM v; IF n = 0 THEN {CHAIN} END IF;",
        f"SELECT COUNT(*) INTO n FROM v; IF n > 0 THEN RETURN; END IF; {CHAIN}",
        f"FOR c IN (SELECT * FROM v) LOOP ds.drop_chain(c.name); ds.drop_chain_rule('c', c.r); END LOOP; {CHAIN}",
        f"{CHAIN} IF is_live THEN ds.enable('c'); END IF;",
    ],
)
def test_a_condition_that_cannot_change_the_shape_casts_no_doubt(guarded):
    assert rules(f"DECLARE n NUMBER := 1; BEGIN {guarded} END;") == SOUND


RULE_ON_V = "ds.define_chain_rule('c', v, 'END');"
AT_RUN_TIME = "is known only when the script runs"


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (f"FOR r IN (SELECT * FROM t) LOOP {LOST} END LOOP;", f"what this loop goes through {AT_RUN_TIME}"),
        (f"FOR i IN 1..3 LOOP EXIT WHEN x; {LOST} END LOOP;", f"what this loop goes through {AT_RUN_TIME}"),
        (f"FOR i IN 1..1000000 LOOP {LOST} END LOOP;", "this loop is too long to follow"),
        (f"IF is_live THEN NULL; ELSE {LOST} END IF;", f"whether is_live holds {AT_RUN_TIME}"),
        (f"CASE mode WHEN 1 THEN {LOST} END CASE;", f"whether mode holds {AT_RUN_TIME}"),
        (f"IF x THEN v := 'FALSE'; END IF; {RULE_ON_V}", f"whether x holds {AT_RUN_TIME}"),
        (f"SELECT a, b INTO w, v FROM t; {RULE_ON_V}", f"the value of v {AT_RUN_TIME}"),
        (f"v := pkg.f(1); {RULE_ON_V}", f"the value of pkg.f(1) {AT_RUN_TIME}"),
        (f"fill(v); {RULE_ON_V}", "fill may change a variable that it is given, unless that is CONSTANT"),
        (f"v := '&when'; {RULE_ON_V}", "SQL*Plus gets &when only when the script runs"),
        (f"IF x THEN RETURN; END IF; {LOST}", "this RETURN may skip the calls after it"),
        (f"EXECUTE IMMEDIATE 'begin {QUOTED_LOST} end;';", "this runs code that is put together as text"),
        ("ds.define_chain_rule(which, 'TRUE', 'END');", f"the value of which {AT_RUN_TIME}"),
        ("ds.alter_chain('c', 'a', 'SKIP', x);", f"the value of x {AT_RUN_TIME}"),
        ("ds.drop_chain_rule('c', 'SCHED_RULE$7');", "only the database knows which rule it gave this name"),
        (
            "ds.set_attribute('c', 'evaluation_interval', x); ds.define_chain_rule('c', 'SYSDATE > :a.end_date', 'END');",
            f"the value of x {AT_RUN_TIME}.",
        ),
        (f"NULL; EXCEPTION WHEN OTHERS THEN {LOST}", "this handler runs only after an error"),
    ],
)
def test_what_the_text_does_not_settle_is_named_with_its_line(code, reason):
    script = f"DECLARE v VARCHAR2(9) := 'TRUE'; BEGIN {' '.join(CHAIN.split())}\n{code}\nEND;"
    assert set(unknowns(script)) == {(2, reason)}
    assert not any(each.chain for each in imported_chains(script))


def test_endless_recursion_and_doubling_end_in_doubt(monkeypatch):
    monkeypatch.setattr("chainflow.oracle.plsql.interpreter.MAX_EFFORT", 2000)
    recursion = f"DECLARE PROCEDURE p IS BEGIN p; p; {LOST} END; BEGIN {CHAIN} p; END;"
    assert {reason for _, reason in unknowns(recursion)} == {"this call of p cannot be followed"}
    doubling = (
        f"DECLARE v VARCHAR2(9) := 'x'; BEGIN FOR i IN 1..99 LOOP v := v || v; END LOOP; {RULE_ON_V} END;"
    )
    assert unknowns(doubling)


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("ds.define_chain_rul('c');", "2:1: DBMS_SCHEDULER has no procedure DEFINE_CHAIN_RUL. Did you mean 'DEFINE_CHAIN_RULE'?"),
        ("ds.create_chain(name => 'c');", "2:29: CREATE_CHAIN has no parameter 'name'. The parameters are: chain_name, rule_set_name, evaluation_interval, comments."),
        ("ds.define_chain_rule('c', 'TRUE');", "2:1: DEFINE_CHAIN_RULE also needs action."),
        ("ds.drop_chain(chain_name => 'c', TRUE);", "2:46: this argument follows a named one, so it needs its name too."),
        ("ds.drop_chain('c', chain_name => 'c');", "2:32: 'chain_name' is given twice. Remove one."),
        ("ds.drop_chain('c',);", "2:1: an argument is missing. Look for a stray comma."),
        ("ds.drop_chain(chain_name => 'c' force => TRUE);", "2:27: expected one 'name => value' here. Look for a missing comma."),
        ("ds.drop_chain(‘c’);", "2:27: this is a typographic quote, as pasted text often has. Retype it as '."),
        ("ds.drop_chain('c';", "2:26: this parenthesis is never closed. Look for a missing ) or quote."),
        ("ds.enable('c') ds.enable('c');", "2:28: expected ';' after the call, but found 'dbms_scheduler'."),
        (f"COMMIT {LOST}", "2:8: this call stands inside another statement. Look for a missing ';' before it."),
        (f"exce {LOST}", "2:6: this call would not be made, since its line begins with 'exce'. Begin it with EXEC."),
        (f"BEGIN {LOST}", "2:1: what begins here has no END. Add it, or see if the file was cut short."),
        ("SELECT 'x FROM t;", "2:8: this string is never closed. Close it, and double any quote inside it."),
        ("/* the end", "2:1: this comment is never closed. End it with */."),
        ("BEGIN " * 60, "2:301: blocks nest more than 50 deep here. Look for a missing END."),
        ("ds.alter_chain('c', 'a', 'SKIPP', TRUE);", "2:39: a step has no attribute 'SKIPP'. Did you mean 'SKIP'?"),
        ("ds.alter_chain('c', 'a, b', 'SKIP', TRUE);", "2:37: there is no step 'b'. The steps are: a."),
        ("ds.define_chain_rule('c', ':a.state = ''FAILED'' OR b FAILED', 'END');", "2:65: there is no step 'b'. The steps are: a."),
        ("ds.define_chain_rule('c', NULL, 'END');", "2:39: this rule's condition is empty. Give it one."),
        ("ds.define_chain_rule('c', 'OTHERWISE', 'END 1');", "2:40: Oracle has no OTHERWISE here; only chain files do. Spell the condition out."),
        ("ds.define_chain_step('c', 'b', 'c');", "2:40: a chain cannot run itself, but c -> c."),
    ],
)  # fmt: skip
def test_a_mistake_is_shown_where_it_stands(code, problem):
    assert problems(f"{' '.join(CHAIN.split())}\n{code}") == [f"s.sql:{problem}"]


def test_a_mistake_in_a_file_that_adds_to_a_chain_is_the_chains():
    assert imported_chain(CHAIN, more_sql=LOST.replace(")", "")).chain is None


def test_a_file_without_a_chain_says_so():
    assert "this defines no chain" in problems("SELECT 1 FROM dual;")[0]


def test_steps_are_inferred_where_there_are_only_rules():
    script = """
        ds.define_chain_rule('c', '1=1', 'AFTER 00:00:05 START end, "Two words"');
        ds.define_chain_rule('c', ':x#1.completed = ''TRUE'' AND y NOT FAILED -- why', 'END z.ERROR_CODE');
        ds.alter_chain('c', 'Y', 'skip', TRUE);
    """
    assert (chain(script).rule_set.steps, chain(script).rule_set.skipped) == (
        ("end", "Two words", "x#1", "y", "z"),
        {"y"},
    )
    assert "inferred from the rules: end, Two words, x#1, y, z." in remarks(script)


def test_a_function_of_the_database_becomes_a_subquery():
    condition = "pkg.is_ready(1) = 1 AND pkg.is_open = ''Y'' AND NVL((SELECT f(x) FROM t), 0) > 0"
    assert rules(f"{CHAIN} ds.define_chain_rule('c', '{condition}', 'END');")[-1] == (
        "(SELECT pkg.is_ready(1) FROM dual) = 1 AND (SELECT pkg.is_open FROM dual) = 'Y'"
        " AND NVL((SELECT f(x) FROM t), 0) > 0 -> END"
    )


def test_several_files_make_one_chain_in_either_order():
    steps, rest = "\n".join(CHAIN.split("\n")[:3]), "\n".join(CHAIN.split("\n")[3:])
    for found in (chain(steps_sql=steps, rules_sql=rest), chain(rules_sql=rest, steps_sql=steps)):
        assert [str(found.rule_position(rule.line)) for rule in found.rule_set.rules] == [
            "rules.sql:1:40",
            "rules.sql:2:40",
        ]


def test_chains_nest_and_those_of_two_schemas_stay_apart():
    script = CHAIN.replace("'c'", "'hr.c'").replace("'p'", "'fin.c'") + CHAIN.replace("'c'", "'fin.c'")
    outer, inner = imported_chains(script)
    assert (outer.name, inner.name, outer.chain.children) == ("c", "FIN_c", {"a": inner.chain})


def test_a_fix_is_spelled_as_the_script_spells_its_names():
    script = "ds.create_chain('\"HR\".\"It''s\"'); ds.define_chain_step('\"It''s\"', '\"low\"', 'p'); ds.define_chain_step('\"It''s\"', 'end', 'p');"
    assert imported_chain(script).chain.calls_for(["low STOPPED AND end NOT COMPLETED -> END 1"])[0] == (
        """DBMS_SCHEDULER.DEFINE_CHAIN_RULE('"HR"."It''s"', '"low" STOPPED AND "END" NOT COMPLETED', 'END 1');"""
    )
