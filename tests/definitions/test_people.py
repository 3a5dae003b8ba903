"""The setting `people` names each person once, and a command knows who typed it."""

import pytest

from chainflow.api.context import Context
from chainflow.definitions.settings import read_settings
from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.people import ChainLimits, Person, Role, name_key
from chainflow.workspace.folder import Folder


@pytest.mark.parametrize(
    ("people", "message"),
    [
        ("{a@example.com: {role: viewer}, A@Example.com: {role: operator}}", "are one person"),
        ("{a: {role: viewer, login: x}, b: {role: viewer, login: X}}", "both go by 'X'"),
        ("{a: {role: viewer}, b: {role: viewer, login: a}}", "both go by 'a'"),
        ("{'web:operator': {role: viewer}}", "like a shared token"),
        ("{a: {role: admin}}", "'operator', 'viewer' or 'none'"),
        ("{a: {groups: [finance]}}", "needs the key 'role'"),
        ("{a: {role: viewer, owners: []}}", "at least one entry"),
        ("{a: {role: viewer, tags: []}}", "at least one entry"),
    ],
)
def test_a_doubtful_entry_is_refused(people, message):
    with pytest.raises(InvalidDefinition, match=message):
        read_settings(f"people: {people}")


def test_names_differ_in_more_than_letter_case():
    assert name_key("Éditor@Example.com") == name_key("éditor@example.com")
    assert name_key("\N{KELVIN SIGN}eeper") != name_key("keeper")


def test_an_account_acts_as_the_person_whose_login_it_is(project, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "maker")
    folder = Folder.at(project.root)
    entry = "{role: Operator, groups: finance, tags: [pay], login: maker}"
    project.write("chainflow.yaml", f"people: {{maker@example.com: {entry}}}")
    person = Person("maker@example.com", Role.OPERATOR, ("finance",), ChainLimits(tags=("pay",)))
    assert (Context(folder).user, Context(folder).person) == (person.name, person)
    assert Context(folder, "web:operator").person is None
    for settings in ("people: {other: {role: viewer}}", "people: {maker: [}"):
        project.write("chainflow.yaml", settings)
        assert (Context(folder).user, Context(folder).person) == ("maker", None)
