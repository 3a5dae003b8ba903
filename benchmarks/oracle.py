"""Whether a script with one chain in it is read in time proportional to its size.

python benchmarks/oracle.py [--rounds N]
"""

import argparse
import statistics
import time

from chainflow.oracle.importer import read_sources
from chainflow.oracle.plsql.source import ScriptSource

SMALL, LARGE = 500_000, 5_000_000
CHAIN = """
BEGIN
  dbms_scheduler.create_chain('c');
  dbms_scheduler.define_chain_step('c', 'a', 'p');
  dbms_scheduler.define_chain_rule('c', 'TRUE', 'START a');
  dbms_scheduler.define_chain_rule('c', 'a COMPLETED', 'END');
END;
/
"""
PROCEDURE = """
  PROCEDURE p{n}(p_id IN NUMBER) IS
    l_name VARCHAR2(30) := 'x' || p_id;
  BEGIN
    FOR r IN (SELECT * FROM t WHERE id = p_id) LOOP
      IF r.amount > 0 THEN UPDATE t SET note = q'[it's]' WHERE id = r.id; ELSE log_it(l_name, {n}); END IF;
    END LOOP;
  END;
"""
# What comes before the filling, each piece of it, and what comes after.
SHAPES = {
    "inserts": ("", "INSERT INTO notes VALUES ({n}, 'it''s; not a call', SYSDATE);\n", ""),
    "inserts on one line": ("", "INSERT INTO notes VALUES ({n} / 2, 'x'); ", ""),
    "one package": ("CREATE PACKAGE BODY big AS", PROCEDURE, "END;\n/\n"),
    "blocks without /": ("", "BEGIN log_it('block', {n}); END;\n", ""),
    "EXEC and PROMPT": ("", "PROMPT it's step {n}\nexec log_it({n})\n", ""),
    "one comment": ("/*", "dbms_scheduler.drop_chain('c{n}');\n/\n", "*/"),
    "one string": ("BEGIN x := '", "it''s {n} ", "'; END;"),
}


def script(shape: tuple[str, str, str], size: int) -> str:
    before, piece, after = shape
    count = size // len(piece.format(n=100_000))
    return before + "".join(piece.format(n=100_000 + n) for n in range(count)) + after + CHAIN


def seconds(text: str) -> float:
    started = time.process_time()
    (reading,) = read_sources([ScriptSource(text, "big.sql")]).chains
    assert reading.chain, reading.problems or reading.unknowns
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    seconds(CHAIN)
    print(f"{'CPU seconds':<22}{'0.5 MB':>8}{'5 MB':>8}{'ratio':>8}")
    for name, shape in SHAPES.items():
        texts = script(shape, SMALL), script(shape, LARGE)
        pairs = [tuple(map(seconds, texts)) for _ in range(rounds)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name:<22}{small:>8.2f}{large:>8.2f}{large / small:>8.1f}")


if __name__ == "__main__":
    main()
