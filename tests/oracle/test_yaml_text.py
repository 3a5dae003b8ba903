import pytest

from chainflow.oracle.translation.yaml_text import with_entries
from chainflow.protocols.errors import BadInput

NEW = {"b": {"sql": "x;\ny"}, "c": {"run": ["z"]}}
BLOCK = "b:\n  sql: |-\n    x;\n    y\nc: {run: [z]}"


def indented(margin):
    return "".join(f"{margin}{line}\n" for line in BLOCK.split("\n"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", f"programs:\n{indented('  ')}"),
        ("# mine\ntimezone: UTC", f"# mine\ntimezone: UTC\n\nprograms:\n{indented('  ')}"),
        ("programs:\npools: {}\n", f"programs:\n{indented('  ')}pools: {{}}\n"),
        (
            "programs: {a: {run: é}}  # mine\n",
            'programs: {a: {run: é}, b: {sql: "x;\\ny"}, c: {run: [z]}}  # mine\n',
        ),
        (
            "programs:\n    a:\n        run: é  # mine\n\n# pools\npools: {}\n",
            f"programs:\n    a:\n        run: é  # mine\n{indented('    ')}\n# pools\npools: {{}}\n",
        ),
        ("programs:\n  b:\n    shell: |\n      old\n# end\n", f"programs:\n{indented('  ')}# end\n"),
    ],
)
def test_entries_are_added_and_all_else_stays(before, after):
    assert with_entries(before, "chainflow.yaml", "programs", NEW) == after


def test_a_layout_that_an_edit_would_change_is_refused():
    with pytest.raises(BadInput, match="nothing can safely be added"):
        with_entries("programs:\n  b: &base {run: x}\n  d: *base\n", "chainflow.yaml", "programs", NEW)
