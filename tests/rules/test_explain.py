import pytest

from chainflow.protocols.states import StepStatus
from chainflow.rules.explain import deciding_parts, evaluate_condition, unmet_rules
from chainflow.rules.parsing.parser import parse_rules

status_of = {"good": StepStatus.succeeded(), "bad": StepStatus.failed(3), "new": StepStatus()}.__getitem__


def rule_set(block):
    return parse_rules(["good", "bad", "new"], block)


@pytest.mark.parametrize(
    ("text", "value", "reasons"),
    [
        ("good SUCCEEDED AND bad SUCCEEDED", False, ["bad SUCCEEDED"]),
        ("good FAILED OR new COMPLETED", False, ["good FAILED", "new COMPLETED"]),
        ("NOT (good SUCCEEDED OR new FAILED)", False, ["good NOT SUCCEEDED"]),
        ("FALSE", False, ["FALSE"]),
        ("good SUCCEEDED AND new ERROR_CODE = 1", None, ["new ERROR_CODE = 1"]),
        ("new ERROR_CODE NOT IN (1)", None, ["NOT (new ERROR_CODE IN (1))"]),
        ("good FAILED OR bad ERROR_CODE = 3", True, ["bad ERROR_CODE = 3"]),
        ("good SUCCEEDED AND new NOT FAILED", True, ["good SUCCEEDED", "new NOT FAILED"]),
    ],
)
def test_the_parts_that_settle_a_condition(text, value, reasons):
    condition = rule_set(f"{text} -> END").rules[0].condition
    assert evaluate_condition(condition, status_of) is value
    assert [str(part.wanted) for part in deciding_parts(condition, status_of, met=bool(value))] == reasons
    assert deciding_parts(condition, status_of, met=not value) == []


def test_only_rules_that_would_move_the_run_on_are_unmet():
    rules = rule_set(
        """good FAILED -> START bad
        bad SUCCEEDED AND good SUCCEEDED -> START good, new
        new FAILED -> STOP good
        new SUCCEEDED -> END
        TRUE -> START new
        OTHERWISE -> END 1"""
    )
    unmet = [(rule.line, [part.step for part in missing]) for rule, missing in unmet_rules(rules, status_of)]
    assert unmet == [(2, ["bad"]), (4, ["new"])]
