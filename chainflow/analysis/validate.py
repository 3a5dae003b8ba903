"""Collect all the findings that `chainflow validate` reports for one chain."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.checks import assumptions, end_rules
from chainflow.analysis.checks.properties import check_property
from chainflow.analysis.checks.races import races
from chainflow.analysis.checks.reachability import unreachable
from chainflow.analysis.findings import AnalysisResult, ChainFinding, Severity, TimeBound
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.stalls.causes import find_causes
from chainflow.analysis.stalls.explain import stall_finding
from chainflow.analysis.stalls.fixes import propose_fix
from chainflow.analysis.verdict import find_verdict, model_of
from chainflow.definitions.chain import Chain
from chainflow.definitions.properties import EndsWithin, read_properties

# They share one budget, so those that are mostly cheap come first.
_CHECKS: dict[tuple[str, ...], Callable[[AnalysisSession], Iterable[ChainFinding]]] = {
    ("endless-poll",): assumptions.endless_poll,
    ("never-succeeds",): end_rules.never_succeeds,
    ("hidden-failure",): end_rules.hidden_failure,
    ("cuts-off",): end_rules.cuts_off,
    ("ends-disagree",): end_rules.ends_disagree,
    ("never-starts", "never-fires"): unreachable,
    ("race",): races,
}


def analyse_chain(
    chain: Chain,
    time_left: TimeLeft,
    start_checks: Callable[[], TimeLeft],
    *,
    is_thorough: bool,
    pools: Mapping[str, int] | None = None,
    for_oracle: bool = False,
) -> AnalysisResult:
    """Return the chain's verdict and its findings: stalls, broken properties and the further checks.

    `time_left` is for the verdict, the fix and the properties; `start_checks` starts the budget of the rest.
    Unless it `is_thorough`, a further check that would have to try every order of the steps is left out.
    """
    properties, _ = read_properties(chain.document, chain.rule_set.steps)
    session = AnalysisSession(model_of(chain, time_left), time_left)
    is_intended = chain.spec.on_stall == "wait"
    analysis = with_causes(session, find_verdict(session), is_intended=is_intended, for_oracle=for_oracle)
    findings, time_bound = list(analysis.findings), None
    result: ChainFinding | TimeBound | None
    for index, prop in properties.items():
        if isinstance(prop, EndsWithin):
            from chainflow.analysis.checks.ends_within import check_ends_within

            result = check_ends_within(
                chain, session, analysis.verdict, prop.span, pools or {}, is_thorough=is_thorough
            )
        else:
            result = check_property(session, prop)
        if isinstance(result, TimeBound):
            time_bound = result
        elif result:
            findings.append(replace(result, key=("properties", index)))
    findings += assumptions.check_steps(chain, session.model)
    session.set_budget(start_checks())
    session.allows_timed = is_thorough
    findings += run_checks(session, chain.spec.silence)
    reported = tuple(finding for finding in findings if finding.code not in chain.spec.silence)
    return AnalysisResult(analysis.verdict, reported, time_bound)


def with_causes(
    session: AnalysisSession, analysis: AnalysisResult, *, is_intended: bool = False, for_oracle: bool = False
) -> AnalysisResult:
    """Return the analysis with a finding for each cause of a stall. All have one fix, for the whole chain."""
    if not analysis.findings or (first := analysis.findings[0].run) is None:
        return analysis
    fix: tuple[str, ...] = ()
    with suppress(OutOfBudget):
        fix = () if is_intended else tuple(map(str, propose_fix(session, for_oracle=for_oracle)))
    stalls = [replace(stall_finding(session.model, cause), fix=fix) for cause in find_causes(session, first)]
    if is_intended:
        stalls = [replace(finding, severity=Severity.WARNING) for finding in stalls]
    # Without any END, all stalls have the same message.
    return replace(analysis, findings=tuple(dict.fromkeys(stalls)))


def run_checks(session: AnalysisSession, silenced: Iterable[str] = ()) -> Iterator[ChainFinding]:
    """Yield the findings of the further checks, and a note on those for which the budget ran out."""
    yield from assumptions.no_interval(session.model)
    if at_once := list(end_rules.ends_at_start(session.model)):
        # Nothing else ever happens in such a chain, and every other check would only say so again.
        yield from at_once
        return
    unchecked: list[str] = []
    for codes, check in _CHECKS.items():
        if wanted := [code for code in codes if code not in silenced]:
            try:
                yield from check(session)
            except OutOfBudget:
                unchecked += wanted
    if unchecked:
        left = ", ".join(unchecked)
        message = (
            f"the time for further checks ran out. Not checked: {left}. Raise --check-budget."
            if session.allows_timed
            else f"in a chain this large, some checks can take minutes. Not checked: {left}."
            " To try them, give --check-budget SECONDS."
        )
        yield ChainFinding("unchecked", Severity.NOTE, 0, message)
