"""The setting `sign_in` is checked, and claims give no more than one of their grants does."""

import pytest

from chainflow.definitions.settings import read_settings
from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.people import ChainLimits, Person, Role

SETTINGS = """
people:
  listed: {role: viewer, login: account}
sign_in:
  issuer: https://login.example.com
  client_id: chainflow
  client_secret: ${SECRET}
  claims:
    realm.roles:
      staff: {role: viewer, groups: [audit]}
      payroll: {role: operator, owners: [payroll]}
      sales: {role: operator, tags: [sales]}
      admin: {role: operator}
    suspended:
      "true": {role: none}
"""


@pytest.mark.parametrize(
    ("name", "roles", "more", "expected"),
    [
        ("a", ["Admin", "other"], {}, None),
        ("a", "staff", {}, Person("a", Role.VIEWER, ("audit",))),
        ("a", ["staff", "payroll"], {}, Person("a", Role.OPERATOR, ("audit",), ChainLimits(("payroll",)))),
        (
            "a",
            ["sales", "payroll"],
            {},
            Person("a", Role.OPERATOR, (), ChainLimits(("payroll",), ("sales",))),
        ),
        ("a", ["admin", "payroll"], {}, Person("a", Role.OPERATOR)),
        ("a", ["admin"], {"suspended": True}, None),
        ("LISTED", ["admin"], {}, Person("listed", Role.VIEWER)),
        ("account", ["admin"], {}, None),
    ],
)
def test_who_someone_is(name, roles, more, expected):
    spec = read_settings(SETTINGS).spec
    values = spec.sign_in.mapped_values({"realm": {"roles": roles}} | more)
    assert spec.sign_in.person(name, values, spec.people) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("https://login", "http://login", "Only on this machine"),
        ("https://login", "http://127.0.0.1.login", "Only on this machine"),
        ("example.com", "example.com/.well-known/openid-configuration", "Write https://login.example.com"),
        ("${SECRET}", "plain", "given by reference"),
        ("people:", "vars: {x: '${SECRET}'}\npeople:", "holds a password"),
    ],
)
def test_an_unsafe_setting_is_refused(old, new, message):
    with pytest.raises(InvalidDefinition, match=message):
        read_settings(SETTINGS.replace(old, new))
