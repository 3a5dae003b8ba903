"""Prove that every run of a chain ends, or show one that does not."""

from collections.abc import Callable
from dataclasses import replace

from chainflow import templates
from chainflow.analysis.encoding.smt import OutOfBudget
from chainflow.analysis.findings import AnalysisResult, ChainFinding, Severity
from chainflow.analysis.model import Nature, Subject
from chainflow.analysis.session import Study
from chainflow.analysis.stalls.causes import Cause, first_stall
from chainflow.analysis.stalls.explain import stall_finding
from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.protocols.states import TIMED_OUT, StepState, StepStatus, Verdict
from chainflow.rules.syntax import RuleSet


def prove(chain: Chain, time_left: Callable[[], float]) -> AnalysisResult:
    """The verdict and at most one finding, with what the steps' definitions and the nested chains add.

    `time_left` gives the seconds that remain for the proof, and is asked as the work goes on.
    """
    return verdict_of(Study(subject_of(chain, time_left), time_left))


def prove_rules(rule_set: RuleSet, time_left: Callable[[], float]) -> AnalysisResult:
    """Like `prove`, for rules whose steps can end in any way."""
    return verdict_of(Study(Subject(rule_set), time_left))


def verdict_of(study: Study) -> AnalysisResult:
    subject = study.subject
    try:
        stalled = first_stall(study)
    except OutOfBudget as reason:
        return _undecided(str(reason))
    if stalled is None:
        return AnalysisResult(Verdict.PROVED, ())
    for step, status in stalled.trace:
        if status.state is StepState.STALLED and subject.nature(step).nested is Verdict.UNDECIDED:
            return _undecided(f"the nested chain of '{step}' is undecided")
    verdict = Verdict.STALLS_IF_STOPPED if subject.needs_outside_stop(stalled) else Verdict.STALLS
    return AnalysisResult(verdict, (stall_finding(subject, Cause(stalled)),))


def subject_of(chain: Chain, time_left: Callable[[], float]) -> Subject:
    verdicts: dict[Chain, Verdict] = {}

    def subject(parent: Chain) -> Subject:
        natures = {name: _nature(step) for name, step in parent.steps.items()}
        for name, child in parent.children.items():
            if child not in verdicts:
                verdicts[child] = verdict_of(Study(subject(child), time_left)).verdict
            natures[name] = replace(natures[name], nested=verdicts[child])
        return Subject(parent.rule_set, natures)

    return subject(chain)


def _nature(step: Step) -> Nature:
    only_codes = None
    if step.wait and not (step.program or step.start_limit or templates.is_template(str(step.wait))):
        only_codes = (TIMED_OUT,) if step.timeout else ()
    return Nature(
        success=StepStatus.succeeded(step.exit_codes.get(0)),
        only_codes=only_codes,
        # chainflow itself can fail a step with 1, and with the codes from 124 on.
        spared_codes=tuple(code for code in step.exit_codes if 1 < code < TIMED_OUT),
        waits=step.wait is not None,
        notifies=step.notify is not None,
        once=step.once,
    )


def _undecided(reason: str) -> AnalysisResult:
    message = f"{reason}, so a stall is not ruled out. To rule it out, add: OTHERWISE -> END 1"
    return AnalysisResult(Verdict.UNDECIDED, (ChainFinding("undecided", Severity.ERROR, 0, message),))
