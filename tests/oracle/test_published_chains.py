import json
from pathlib import Path

import pytest

from chainflow.analysis.verdict import prove
from chainflow.oracle.plsql.literals import literal
from tests.oracle.scripts import imported_chain

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases" / "published-chains.json"


def verdict(case):
    calls = [f"ds.define_chain_step('c', {literal(step)}, 'p');" for step in case["steps"]]
    for rule in case["rules"]:
        calls.append(f"ds.define_chain_rule('c', {', '.join(map(literal, rule.split(' -> ')))});")
    chain = imported_chain("\n".join(calls)).chain
    return prove(chain, lambda: 60).verdict if chain else "invalid"


@pytest.mark.skipif(not CASES.exists(), reason=f"the published chains are not at {CASES}")
def test_every_published_chain_gets_its_verdict_as_a_script():
    cases = json.loads(CASES.read_text(encoding="utf-8"))
    assert {case["id"]: verdict(case) for case in cases} == {case["id"]: case["verdict"] for case in cases}
