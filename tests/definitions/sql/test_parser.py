import pytest

from chainflow.definitions.sql.parser import placeholders, statements


@pytest.mark.parametrize(
    "expected",
    [
        ["select 'a;b';", "select 2"],
        [r"select 1 where a like b escape '\'; -- note", "select 'x;y';", r"select E'it\'s;';", "select 3"],
        ["select 1 /* ; */ + 1;", 'select "x;y";'],
        ["create trigger t after insert on a begin update b set n = 1; delete from c; end;", "select 1;"],
        ["create function f() returns int as $$ begin return 1; end $$ language plpgsql;", "select f();"],
        ["select case when a then 1 end from t;", "drop table if exists t;", "select 3;"],
    ],
)
def test_a_script_is_split_only_between_statements(expected):
    assert statements("\n".join(expected)) == expected


def test_comments_and_stray_semicolons_are_not_statements():
    assert statements("select 1;;\n\n-- the end\n") == ["select 1;"]


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("select :a, (:b_2), x=:a", ["a", "b_2", "a"]),
        ("select ':a', '12:30', \":b\" -- :c\n/* :d */", []),
        ("select x::text, :day::date", ["day"]),
        ("begin n := :n; end;", ["n"]),
        ("select 'it''s', :é", ["é"]),
        ("select q'[it's :x]', :a, nQ'!:y'!', 'faq q', :b, 'y,' -- q'[\n, :c", ["a", "b", "c"]),
        ("begin :new.a := :OLD.a + :new; end;", ["new"]),
        ("select 'C:\\', :a, 'x'", ["a"]),
        ("select 1+:a, 2-:b, 'x'||:c, 3*:d, 4/:e where x<:f and y>=:g", list("abcdefg")),
    ],
)
def test_parameters_are_found_where_the_database_would_see_them(script, names):
    found = list(placeholders(script))
    assert [name for name, _ in found] == names
    assert all(script.startswith(f":{name}", offset) for name, offset in found)


MYSQL_PROCEDURE = """CREATE DEFINER=CURRENT_USER() PROCEDURE IF NOT EXISTS p(begin INT) COMMENT 'a;' outer_block:BEGIN
  DECLARE CONTINUE HANDLER FOR SQLSTATE '42S02', NOT FOUND BEGIN SET @end = 1; END;
  DECLARE c CURSOR FOR SELECT begin, end, t.end FROM t FOR UPDATE;
  DROP TABLE IF EXISTS x;
  IF (a) THEN SELECT IF(a, 1, 2), REPEAT('a', 2); ELSEIF CASE WHEN b THEN IF(a, 1, 0) END THEN BEGIN END;
  ELSE IF b THEN DO 1; END IF; END IF;
  CASE a WHEN 1 THEN SELECT CASE a WHEN 1 THEN 2 END; ELSE BEGIN DO 2; END; END CASE;
  l: LOOP LEAVE l; END LOOP l;
  REPEAT SET a = a + 1; UNTIL a > 2 END REPEAT;
  WHILE a DO IF a THEN DO IF(a, 1, 2); END IF; END WHILE;
  FOR i IN 1..3 DO DO 1; END FOR;
END outer_block;"""


@pytest.mark.parametrize(
    ("dialect", "statement"),
    [
        *((name, "BEGIN;") for name in ("postgresql", "sqlite", "mariadb")),
        *((name, "SELECT 1 AS\nGO\n, 2 AS begin;") for name in ("postgresql", "sqlite", "mysql")),
        ("mssql", "SELECT 1 AS GO, [a;b];"),
        ("postgresql", "SELECT /* a /* b; */ it's; */ 5 # 3;"),
        ("postgresql", "DO $a$ BEGIN PERFORM $$;$$; END $a$;"),
        ("postgresql", "SELECT a$b$c, E'a''\\';', 'b\\';"),
        ("postgresql", "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END; END;"),
        ("postgresql", "CREATE RULE r AS ON INSERT TO t DO (DELETE FROM a; DELETE FROM b);"),
        ("sqlite", "SELECT [a;'], `b;` /* /* */;"),
        ("sqlite", "CREATE TEMP TRIGGER r INSERT ON t BEGIN SELECT CASE WHEN 1 THEN end END; SELECT 1; END;"),
        ("mysql", "SELECT 'O\\'Brien;', \"a\\\";\", 5--1 # it's;\n;"),
        ("mysql", "/*!40101 SET NAMES utf8 */;"),
        ("mysql", "/*M!100100 SET NAMES utf8 */;"),
        ("mysql", MYSQL_PROCEDURE),
        ("mysql", "BEGIN NOT ATOMIC IF a THEN DO 1; END IF; END;"),
        ("mysql", "IF a THEN DO 1; END IF;"),
        ("mysql", "CREATE TRIGGER r BEFORE INSERT ON t FOR EACH ROW IF a THEN SET new.a = 1; END IF;"),
        ("mysql", "CREATE TRIGGER r BEFORE INSERT ON t FOR EACH ROW SET new.a = IF(a, 1, 2);"),
        ("mysql", "CREATE FUNCTION f() RETURNS char(1) CHARACTER SET utf8 BEGIN RETURN 'a'; END;"),
        ("mysql", "CREATE FUNCTION f() RETURNS int RETURN CASE WHEN 1 THEN 2 END;"),
        ("mysql", "CREATE EVENT e ON SCHEDULE EVERY 1 DAY DO BEGIN DO 1; END;"),
        ("mysql", "CREATE TABLE IF NOT EXISTS event (begin INT);"),
    ],
)
def test_each_dialect_ends_a_statement_where_its_server_does(dialect, statement):
    assert statements(f"{statement}\n{statement}\nSELECT 2", dialect) == [statement, statement, "SELECT 2"]


def test_mysql_scripts_may_change_the_delimiter():
    script = "DELIMITER $$\nCREATE PROCEDURE p() BEGIN DO '$$'; END$$\ndelimiter ;\nCALL p(); DO 1"
    assert statements(script, "mysql") == ["CREATE PROCEDURE p() BEGIN DO '$$'; END$$", "CALL p();", "DO 1"]


@pytest.mark.parametrize(
    ("dialect", "script", "names"),
    [
        ("postgresql", "select 5 # :n", ["n"]),
        ("mariadb", "select 5 # :n", []),
        ("mariadb", "select 5--:n, `:a`, @x:=:b /*! + :c */ /*!99999 :d */", ["n", "b", "c"]),
        ("mariadb", "select 'O\\'Brien :a', :b", ["b"]),
        ("postgresql", "select /* /* */ :a */ :b, $x$ :c $x$", ["b"]),
        ("postgresql", "select a[1:n], a[f(i) :n], a[:lo : :hi], ARRAY[:x, :y]", ["lo", "hi", "x", "y"]),
        ("sqlite", "select [a :b], :c", ["c"]),
        ("oracle", "select JSON_OBJECT('a':ename, k :v, 'b' : :x, 'c' VALUE :y) from t", ["x", "y"]),
    ],
)
def test_parameters_are_found_by_dialect_and_none_is_invented_without_one(dialect, script, names):
    assert [name for name, _ in placeholders(script, dialect)] == names
    assert {name for name, _ in placeholders(script)} <= set(names)
