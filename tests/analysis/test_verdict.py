import subprocess
import sys

import pytest

from chainflow.analysis.encoding import order, query
from chainflow.analysis.findings import AnalysisResult, ChainFinding, Severity
from chainflow.analysis.verdict import prove_rules
from chainflow.protocols.states import StepState, Verdict
from chainflow.rules.parsing.parser import parse_rules
from chainflow.rules.syntax import And, End, Rule, RuleSet, StateIn

DEAD_END = "Nothing is left running, and no rule starts a step or ends the run."
RACE = "TRUE -> START a, b; a COMPLETED AND b NOT COMPLETED -> START c; c COMPLETED -> END"


def rule_set(rules):
    return parse_rules("abcd", rules.replace(";", "\n"))


def analysis(rules, seconds=60):
    return prove_rules(rule_set(rules), lambda: seconds)


def trace_text(finding):
    return ", ".join(f"{step} {status.error_code}" for step, status in finding.trace)


@pytest.mark.parametrize(
    "rules",
    [
        "TRUE -> START a; a COMPLETED -> END",
        "TRUE -> START a; OTHERWISE -> END 1",
        "a NOT SUCCEEDED -> END",
        "TRUE -> START a; a ERROR_CODE <= 5 -> END; a ERROR_CODE >= 6 -> END 1",
        "TRUE -> START a; a EXIT_STATUS = 'X' -> END; a EXIT_STATUS != 'X' -> END 1",
        # Whichever completes first, an evaluation sees it alone.
        "TRUE -> START a, b; a COMPLETED AND b NOT COMPLETED -> END; b COMPLETED AND a NOT COMPLETED -> END",
        # A cycle cannot start itself, so c never runs and spoils the END.
        "TRUE -> START a; c COMPLETED -> START d; d COMPLETED -> START c; a COMPLETED AND c NOT COMPLETED -> END",
    ],
)
def test_proved(rules):
    assert analysis(rules) == AnalysisResult(Verdict.PROVED, ())


@pytest.mark.parametrize(
    ("rules", "line", "trace", "cause"),
    [
        ("TRUE -> START a; a SUCCEEDED -> START b; b COMPLETED -> END", 2, "a 1", "if 'a' fails"),
        ("TRUE -> START a; b COMPLETED -> END", 1, "a 0", "even if every step that starts succeeds"),
        (RACE, 2, "b 0, a 0", "even if every step that starts succeeds"),
        ("TRUE -> START a, b; ANY(a, b) NOT FAILED AND ALL(a, b) COMPLETED -> END", 2, "a 1, b 1", "if 'a' fails and 'b' fails"),
        ("TRUE -> START a; a ERROR_CODE < 124 -> END", 2, "a 124", "if 'a' fails with code 124"),
        ("TRUE -> START a; a STOPPED OR a ERROR_CODE != 1013 -> END", 2, "a 1013", "if 'a' fails with code 1013"),
        ("TRUE -> START a; a FAILED OR a EXIT_STATUS != 'EMPTY' -> END", 2, "a 0", "if 'a' succeeds with exit status 'EMPTY'"),
        ("TRUE -> START a; a SUCCEEDED OR a EXIT_STATUS = 'FAILED' -> END", 2, "a 1", "if 'a' fails with exit status 'OTHER'"),
        ("TRUE -> START a, b; a COMPLETED -> STOP b; b SUCCEEDED OR b FAILED -> END", 3, "a 0, b 1013", "if 'b' is stopped by the rule on line 2"),
    ],
)  # fmt: skip
def test_stalls(rules, line, trace, cause):
    result = analysis(rules)
    (finding,) = result.findings
    assert (result.verdict, finding.code, finding.severity) == ("stalls", "stall", "error")
    assert (finding.line, trace_text(finding), finding.message) == (
        line,
        trace,
        f"the run can stall {cause}. {DEAD_END}",
    )


@pytest.mark.parametrize(
    "stop_rule",
    [
        "",
        "a COMPLETED -> STOP a",
        # True from the start, but no evaluation falls between the step's start and its completion.
        "TRUE -> STOP a",
    ],
)
def test_stalls_if_stopped(stop_rule):
    result = analysis(f"TRUE -> START a; a SUCCEEDED -> END; a FAILED -> END 1; {stop_rule}")
    (finding,) = result.findings
    assert (result.verdict, finding.code, finding.severity) == (
        "stalls_if_stopped",
        "stall-if-stopped",
        "warning",
    )
    assert (finding.line, trace_text(finding)) == (2, "a 1013")
    assert finding.message == f"the run can stall if 'a' is stopped by an operator or a crash. {DEAD_END}"


@pytest.mark.parametrize(
    ("rules", "trace", "message"),
    [
        ("a SUCCEEDED -> END", "", "no rule starts a step when the run begins, so it stalls at once."),
        ("TRUE -> START a; a COMPLETED -> START b", "a 0, b 0", "no rule ends the run, so it stalls after its last step."),
    ],
)  # fmt: skip
def test_a_missing_rule_blames_no_line(rules, trace, message):
    (finding,) = analysis(rules).findings
    assert (finding.code, finding.line, trace_text(finding), finding.message) == ("stall", 0, trace, message)


def test_a_stall_that_needs_a_delay_to_run_out_says_so():
    base = rule_set("TRUE -> START a; TRUE -> AFTER 00:01:00 START b; b COMPLETED AND a NOT COMPLETED -> END")
    still_waiting = And(
        (
            StateIn("a", frozenset(StepState) - {StepState.NOT_STARTED}),
            StateIn("b", frozenset({StepState.SCHEDULED})),
        )
    )
    (finding,) = prove_rules(
        RuleSet(base.steps, (*base.rules, Rule(still_waiting, End()))), lambda: 60
    ).findings
    assert trace_text(finding) == "a 0, b 0"
    assert finding.message.endswith(f"{DEAD_END} The delay of 'b' runs out before 'a' completes.")


def undecided(reason):
    message = f"{reason}, so a stall is not ruled out. To rule it out, add: OTHERWISE -> END 1"
    return AnalysisResult(Verdict.UNDECIDED, (ChainFinding("undecided", Severity.ERROR, 0, message),))


def test_no_time_left_is_never_a_proof():
    assert analysis("TRUE -> START a; a COMPLETED -> END", seconds=0) == undecided(
        "the time allowed for the proof ran out"
    )


def test_a_formula_too_large_to_solve_is_never_a_proof(monkeypatch):
    monkeypatch.setattr(order, "MAX_COMPARISONS", 0)
    assert analysis(RACE) == undecided("too much of this chain depends on the order in which steps complete")


def test_effort_that_runs_out_while_simplifying_does_not_lose_the_stall(monkeypatch):
    monkeypatch.setattr(query, "_SIMPLIFYING_EFFORT", 1)
    assert analysis("TRUE -> START a; a SUCCEEDED -> END").verdict == "stalls"


def test_easy_answers_load_no_solver():
    script = """
import sys
from chainflow.analysis.verdict import prove_rules
from chainflow.rules.parsing.parser import parse_rules
for rules in ("OTHERWISE -> END 1", "TRUE -> START a", "a FAILED -> END"):
    prove_rules(parse_rules("a", rules), lambda: 60)
print(sorted({"z3", "networkx"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
