"""All that `validate` has to say about one chain."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from chainflow.analysis.checks import assumptions, end_rules
from chainflow.analysis.checks.properties import check_property
from chainflow.analysis.checks.races import races
from chainflow.analysis.checks.reachability import unreachable
from chainflow.analysis.encoding.smt import OutOfBudget
from chainflow.analysis.findings import AnalysisResult, ChainFinding, Severity
from chainflow.analysis.session import Study
from chainflow.analysis.stalls.causes import causes_of
from chainflow.analysis.stalls.explain import stall_finding
from chainflow.analysis.stalls.fixes import fix_for
from chainflow.analysis.verdict import subject_of, verdict_of
from chainflow.definitions.chain import Chain
from chainflow.definitions.properties import read_properties

TimeLeft = Callable[[], float]

# They share one budget, so those that are mostly cheap come first.
_CHECKS: dict[tuple[str, ...], Callable[[Study], Iterable[ChainFinding]]] = {
    ("endless-poll",): assumptions.endless_poll,
    ("never-succeeds",): end_rules.never_succeeds,
    ("hidden-failure",): end_rules.hidden_failure,
    ("cuts-off",): end_rules.cuts_off,
    ("ends-disagree",): end_rules.ends_disagree,
    ("never-starts", "never-fires"): unreachable,
    ("race",): races,
}


def analyse_chain(
    chain: Chain, time_left: TimeLeft, start_checks: Callable[[], TimeLeft], *, is_thorough: bool
) -> AnalysisResult:
    """`time_left` is for the verdict, the fix and the properties. `start_checks` starts the further checks' clock.

    Unless it `is_thorough`, a further check that would have to try every order of the steps is left out.
    """
    claims, _ = read_properties(chain.document, chain.rule_set.steps)
    study = Study(subject_of(chain, time_left), time_left)
    analysis = with_causes(study, verdict_of(study), is_intended=chain.spec.on_stall == "wait")
    findings = list(analysis.findings)
    for index, claim in claims.items():
        if finding := check_property(study, claim):
            findings.append(replace(finding, key=("properties", index)))
    findings += assumptions.in_definitions(chain, study.subject)
    study.change_clock(start_checks())
    study.may_time = is_thorough
    findings += further_findings(study, chain.spec.silence)
    return AnalysisResult(analysis.verdict, tuple(f for f in findings if f.code not in chain.spec.silence))


def with_causes(study: Study, analysis: AnalysisResult, *, is_intended: bool = False) -> AnalysisResult:
    """A finding for each cause of a stall. All have the same fix, which mends the whole chain."""
    if not analysis.findings or (first := analysis.findings[0].run) is None:
        return analysis
    fix: tuple[str, ...] = ()
    with suppress(OutOfBudget):
        fix = () if is_intended else tuple(map(str, fix_for(study)))
    stalls = [replace(stall_finding(study.subject, cause), fix=fix) for cause in causes_of(study, first)]
    if is_intended:
        stalls = [replace(finding, severity=Severity.WARNING) for finding in stalls]
    # Without any END, all stalls are told in the same words.
    return replace(analysis, findings=tuple(dict.fromkeys(stalls)))


def further_findings(study: Study, silenced: Iterable[str] = ()) -> Iterator[ChainFinding]:
    yield from assumptions.no_interval(study.subject)
    if at_once := list(end_rules.ends_at_start(study.subject)):
        # Nothing else ever happens in such a chain, and every other check would only say so again.
        yield from at_once
        return
    unchecked: list[str] = []
    for codes, check in _CHECKS.items():
        if wanted := [code for code in codes if code not in silenced]:
            try:
                yield from check(study)
            except OutOfBudget:
                unchecked += wanted
    if unchecked:
        left = ", ".join(unchecked)
        message = (
            f"the time for further checks ran out. Not checked: {left}. Raise --check-budget."
            if study.may_time
            else f"in a chain this large, some checks can take minutes. Not checked: {left}."
            " To try them, give --check-budget SECONDS."
        )
        yield ChainFinding("unchecked", Severity.NOTE, 0, message)
