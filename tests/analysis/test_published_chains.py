import json
from pathlib import Path

import pytest

from chainflow.analysis.verdict import prove_rules
from chainflow.protocols.errors import TextError
from chainflow.rules.parsing.parser import parse_rules

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases" / "published-chains.json"


def verdict(case):
    try:
        rule_set = parse_rules(case["steps"], "\n".join(case["rules"]))
    except TextError:
        return "invalid"
    return prove_rules(rule_set, lambda: 60).verdict


@pytest.mark.skipif(not CASES.exists(), reason=f"the published chains are not at {CASES}")
def test_every_published_chain_gets_its_verdict():
    cases = json.loads(CASES.read_text(encoding="utf-8"))
    assert {case["id"]: verdict(case) for case in cases} == {case["id"]: case["verdict"] for case in cases}
