"""Prove that every run of a chain ends, or show one that does not."""

from dataclasses import replace

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.findings import AnalysisResult, ChainFinding, Severity
from chainflow.analysis.model import ChainModel, StepModel
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.stalls.causes import Cause, first_stall
from chainflow.analysis.stalls.explain import stall_finding
from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.protocols.states import TIMED_OUT, StepState, StepStatus, Verdict
from chainflow.rules.syntax import RuleSet


def prove(chain: Chain, time_left: TimeLeft) -> AnalysisResult:
    """Return the chain's verdict and at most one finding, given its steps' definitions and its nested chains."""
    return find_verdict(AnalysisSession(model_of(chain, time_left), time_left))


def prove_rules(rule_set: RuleSet, time_left: TimeLeft) -> AnalysisResult:
    """Return the verdict for bare rules, whose steps can end in any way."""
    return find_verdict(AnalysisSession(ChainModel(rule_set), time_left))


def find_verdict(session: AnalysisSession) -> AnalysisResult:
    model = session.model
    try:
        stalled = first_stall(session)
    except OutOfBudget as reason:
        return _undecided(str(reason))
    if stalled is None:
        return AnalysisResult(Verdict.PROVED, ())
    for step, status in stalled.trace:
        if status.state is StepState.STALLED and model.step(step).nested is Verdict.UNDECIDED:
            return _undecided(f"the nested chain of '{step}' is undecided")
    verdict = Verdict.STALLS_IF_STOPPED if model.needs_outside_stop(stalled) else Verdict.STALLS
    return AnalysisResult(verdict, (stall_finding(model, Cause(stalled)),))


def model_of(chain: Chain, time_left: TimeLeft) -> ChainModel:
    """Build the chain's model, proving each of its nested chains first."""
    verdicts: dict[Chain, Verdict] = {}

    def build(parent: Chain) -> ChainModel:
        step_models = {name: _step_model(step) for name, step in parent.steps.items()}
        for name, child in parent.children.items():
            if child not in verdicts:
                verdicts[child] = find_verdict(AnalysisSession(build(child), time_left)).verdict
            step_models[name] = replace(step_models[name], nested=verdicts[child])
        return ChainModel(parent.rule_set, step_models)

    return build(chain)


def _step_model(step: Step) -> StepModel:
    return StepModel(
        success=StepStatus.succeeded(step.exit_codes.get(0)),
        failure_codes=step.failure_codes,
        # chainflow itself can fail a step with 1, and with the codes from 124 on.
        success_codes=tuple(code for code in step.exit_codes if 1 < code < TIMED_OUT),
        waits=step.only_waits,
        notifies=step.handler == "notify",
        once=step.once,
    )


def _undecided(reason: str) -> AnalysisResult:
    message = f"{reason}, so a stall is not ruled out. To rule it out, add: OTHERWISE -> END 1"
    return AnalysisResult(Verdict.UNDECIDED, (ChainFinding("undecided", Severity.ERROR, 0, message),))
