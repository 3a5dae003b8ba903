import gc
import json
import weakref

import pytest

from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.validate import analyse_chain
from chainflow.analysis.verdict import prove_rules
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from tests.analysis.shapes import SHAPES, VERDICTS, chain, layers, layers_with_races, line, parallel, written


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("handling", VERDICTS)
def test_a_stall_among_many_steps_is_shown_with_one_deviation(shape, handling):
    analysis = prove_rules(chain(shape, 150, handling), lambda: 60)
    deviations = [
        step for finding in analysis.findings for step, status in finding.trace if status.error_code
    ]
    assert analysis.verdict == VERDICTS[handling]
    assert len(deviations) == (analysis.verdict != "proved")


def test_a_chain_may_be_longer_than_the_stack_is_deep():
    (finding,) = prove_rules(chain(line, 2000, "all but the last"), lambda: 60).findings
    assert [step for step, _ in finding.trace] == [f"s{n}" for n in range(2000)]


def quick_findings(steps, rules):
    written = {"steps": {step: {"run": "x"} for step in steps}, "rules": rules}
    chain = read_chain(Document(json.dumps(written), "c.yaml"))
    return analyse_chain(chain, lambda: 60, lambda: lambda: 60, is_thorough=False).findings


@pytest.mark.parametrize("shape", [line, parallel, layers])
@pytest.mark.parametrize(
    "handling", ["failures and stops", "a handler for each step", "a code for each step"]
)
def test_the_quick_checks_clear_an_ordinary_chain(shape, handling):
    assert quick_findings(*written(shape, 75, handling)) == ()


def test_the_quick_checks_find_an_end_that_comes_too_soon():
    steps, rules = written(layers, 75, "nothing")
    findings = quick_findings(steps, [*rules[:-1], "s74 SUCCEEDED -> END", "OTHERWISE -> END 1"])
    assert [finding.code for finding in findings] == ["hidden-failure", "cuts-off"]
    assert all(finding.run.has_succeeded for finding in findings)


def test_a_check_that_must_try_every_order_is_named():
    (note,) = quick_findings(*written(layers_with_races, 75, "failures and stops"))
    assert note.message == (
        "in a chain this large, some checks can take minutes. Not checked: race."
        " To try them, give --check-budget SECONDS."
    )


def test_a_solver_is_freed_with_its_session_and_waits_for_no_collection():
    session = AnalysisSession(ChainModel(chain(layers_with_races, 75, "failures")), lambda: 60)
    solver = weakref.ref(session.coarse.find.__self__)
    gc.disable()
    try:
        del session
        assert solver() is None
    finally:
        gc.enable()
