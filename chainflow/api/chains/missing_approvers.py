"""Find the approvals for which the settings do not name enough people."""

from collections.abc import Iterator

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.definitions.chain import Chain
from chainflow.definitions.settings import Settings
from chainflow.protocols.approvals import people_of
from chainflow.protocols.errors import suggest


def missing_approvers(settings: Settings, chain: Chain) -> Iterator[ChainFinding]:
    approvals = {name: step.approve for name, step in chain.steps.items() if step.approve}
    if not (approvals and settings.readable):
        return
    people = list(filter(None, (entry.person(name) for name, entry in settings.spec.people.items())))
    claims = settings.spec.sign_in.claims if settings.spec.sign_in else {}
    grants = (grant for by_value in claims.values() for grant in by_value.values())
    # Any number of people may have such a claim.
    by_claims = list(filter(None, (grant.person("") for grant in grants)))
    for name, approve in approvals.items():
        members = sum(person.is_in(approve.by) for person in people)
        if members < approve.count and not any(each.is_in(approve.by) for each in by_claims):
            groups = [group for person in people for group in person.groups]
            advice = (
                suggest(approve.by, groups, "groups")
                if groups and not members
                else f"Give more of them 'groups: [{approve.by}]' in chainflow.yaml."
            )
            message = (
                f"'{name}' needs {people_of(approve.by, approve.count)}, and 'people' has {members or 'none'},"
                f" so it cannot pass. {advice}"
            )
            yield ChainFinding("too-few-approvers", Severity.WARNING, 0, message, key=("steps", name))
