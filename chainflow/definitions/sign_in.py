"""Read the setting `sign_in`, which names an OpenID provider, and decide who someone is by its claims."""

import ipaddress
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from chainflow.definitions.fields import Name, SecretReference, Text
from chainflow.definitions.model import Model
from chainflow.definitions.people import Grant, Names, PersonEntry, listed_name, name_of_account
from chainflow.protocols.people import ChainLimits, Person, Role

# By the name of a claim, the values that somebody has.
ClaimValues = Mapping[str, Sequence[str]]


def is_private_url(url: str) -> bool:
    """Tell whether what is sent to a URL is safe from others on the network: it has TLS, or stays on this machine."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or "@" in parts.netloc or parts.scheme not in ("http", "https"):
            return False
        is_encrypted = parts.scheme == "https"
        return (
            is_encrypted or parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname).is_loopback
        )
    except ValueError:
        return False


def _check_issuer(url: str) -> str:
    if not is_private_url(url) or "?" in url or "#" in url:
        raise ValueError(
            "an issuer is a plain https URL, like https://login.example.com/realms/ops."
            " Only on this machine will http do."
        )
    if "/.well-known/" in url:
        raise ValueError(f"this is the provider's configuration. Write {url.partition('/.well-known/')[0]}")
    return url


class SignIn(Model):
    issuer: Annotated[str, AfterValidator(_check_issuer)] = Field(description="The provider's URL.")
    client_id: Name = Field(description="What the provider knows chainflow as.")
    client_secret: SecretReference = Field(description="${NAME} or ${file:PATH}.")
    scopes: Names = Field((), description="What to ask for besides openid, email and profile.")
    name_claim: Name = Field("email", description="The claim that holds a person's name.")
    claims: dict[Name, dict[Text, Grant]] = Field(
        {}, description="By a claim and one of its values, the role of those whom 'people' does not list."
    )

    @property
    def source_of_names(self) -> str:
        """Return text that changes whenever the same name could come to mean somebody else."""
        return f"{self.issuer} {self.name_claim}"

    def mapped_values(self, claims: Mapping[str, Any]) -> ClaimValues:
        """Return the values of those claims that can give a role."""
        return {name: _values_at(claims, name) for name in self.claims}

    def person(self, name: str, values: ClaimValues, people: Mapping[str, PersonEntry]) -> Person | None:
        """Return who someone is. Their entry in `people` decides alone, and only without one do their claims."""
        if listed := listed_name(people, name):
            return people[listed].person(listed)
        # Under a listed person's login, that person would count as two.
        if name_of_account(people, name):
            return None
        grants = [
            grant
            for claim, by_value in self.claims.items()
            for value, grant in by_value.items()
            if value in values.get(claim, ())
        ]
        return _combined(name, grants)


def _values_at(claims: Mapping[str, Any], name: str) -> list[str]:
    """Return a claim's values as text. A name that no claim has is a path, like realm_access.roles."""
    found: Any = claims
    for part in [name] if name in claims else name.split("."):
        found = found.get(part) if isinstance(found, Mapping) else None
    values = found if isinstance(found, list) else [] if found is None else [found]
    return [each if isinstance(each, str) else json.dumps(each) for each in values]


def _combined(name: str, grants: Sequence[Grant]) -> Person | None:
    """Give the highest role, over only those chains for which that role is granted, and all the groups."""
    roles = {grant.role for grant in grants}
    if not roles or "none" in roles:
        return None
    role = Role.OPERATOR if "operator" in roles else Role.VIEWER
    highest = [grant for grant in grants if grant.role == role]
    limits = ChainLimits()
    if all(grant.owners or grant.tags for grant in highest):
        limits = ChainLimits(
            tuple(dict.fromkeys(owner for grant in highest for owner in grant.owners)),
            tuple(dict.fromkeys(tag for grant in highest for tag in grant.tags)),
        )
    return Person(name, role, tuple(dict.fromkeys(each for grant in grants for each in grant.groups)), limits)
