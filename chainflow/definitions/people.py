"""Read the setting `people`, which names those who may use the web, and what each of them may do."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from chainflow.definitions.fields import AnyCase, Name, OneOrMany, Tags
from chainflow.definitions.model import Mistake, Model
from chainflow.protocols.people import ChainLimits, Person, Role, name_key

# The audit trail's names for the shared tokens begin so.
_RESERVED_PREFIXES = ("web:", "web-api:")

Names = Annotated[tuple[Name, ...], OneOrMany]


class Grant(Model):
    """This is what someone may do."""

    role: Annotated[Literal["operator", "viewer", "none"], AnyCase] = Field(
        description="A viewer can look, an operator can also act, and none locks out."
    )
    groups: Names = Field((), description="The groups for which they can approve.")
    owners: Names = Field((), min_length=1, description="Limits the role to the chains of these owners.")
    tags: Tags = Field((), min_length=1, description="Limits the role to the chains with one of these tags.")

    def person(self, name: str) -> Person | None:
        if self.role == "none":
            return None
        return Person(name, Role(self.role), self.groups, ChainLimits(self.owners, self.tags))


class PersonEntry(Grant):
    login: Name | None = Field(None, description="Their account on the machine, if it is not their name.")


def _check_person_name(name: str) -> str:
    if name_key(name).startswith(_RESERVED_PREFIXES):
        raise ValueError(f"'{name}' would look like a shared token in the audit trail. Choose another name.")
    return name


def _check_distinct(people: dict[str, PersonEntry]) -> dict[str, PersonEntry]:
    """Refuse two entries for one person, who could otherwise count as two."""
    holders: dict[str, str] = {}
    for name, entry in people.items():
        for known_as in (name, entry.login or name):
            if (other := holders.setdefault(name_key(known_as), name)) != name:
                message = (
                    f"'{name}' and '{other}' are one person, since both go by '{known_as}'. Keep one entry."
                )
                raise Mistake(message, name)
    return people


PersonName = Annotated[Name, AfterValidator(_check_person_name)]
PeopleSection = Annotated[dict[PersonName, PersonEntry], AfterValidator(_check_distinct)]


def listed_name(people: Mapping[str, PersonEntry], name: str) -> str | None:
    """Return a name as `people` spells it, or None if it is not there."""
    key = name_key(name)
    return next((listed for listed in people if name_key(listed) == key), None)


def listed_person(people: Mapping[str, PersonEntry], name: str) -> Person | None:
    """Return the person of this name, or None if `people` lacks them or locks them out."""
    listed = listed_name(people, name)
    return people[listed].person(listed) if listed else None


def name_of_account(people: Mapping[str, PersonEntry], account: str) -> str | None:
    """Return the name of the entry that an account on the machine belongs to, or None."""
    key = name_key(account)
    return next((name for name, entry in people.items() if name_key(entry.login or name) == key), None)
