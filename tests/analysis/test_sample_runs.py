import pytest

from chainflow.analysis.checks.sample_runs import unfired_in_sample_runs
from chainflow.analysis.model import ChainModel
from chainflow.rules.parsing.parser import parse_rules

START = "TRUE -> START a\na SUCCEEDED -> END\n"


@pytest.mark.parametrize(
    ("rules", "unfired"),
    [
        ("a FAILED -> END 1\na STOPPED -> END 2", []),
        ("a FAILED -> START b\nb COMPLETED -> END 1", []),
        ("a FAILED -> START b\nANY(*) FAILED -> END 1", ["a FAILED -> START b"]),
        ("a FAILED -> START b\na FAILED AND b FAILED -> END 1", ["a FAILED AND b FAILED -> END 1"]),
        ("a FAILED AND a STOPPED -> END 1", ["a FAILED AND a STOPPED -> END 1"]),
        ("b FAILED -> END 1", ["b FAILED -> END 1"]),
    ],
)
def test_a_rule_fires_only_if_its_step_runs_and_no_end_comes_first(rules, unfired):
    model = ChainModel(parse_rules(["a", "b"], START + rules))
    assert list(map(str, unfired_in_sample_runs(model))) == unfired
