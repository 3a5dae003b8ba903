"""Read a chain from text, as a workspace with a few settings would."""

from textwrap import dedent

import pytest

from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from chainflow.definitions.settings import read_settings
from chainflow.protocols.errors import InvalidDefinition

RULES = "rules: ['TRUE -> START a', 'a COMPLETED -> END']\n"
REST = "steps: {a: {run: x}}\n" + RULES
SETTINGS = read_settings("""
connections: {dwh: "sqlite://"}
channels: {ops: "${OPS}", mail: "${MAIL}"}
pools: {db: 2}
programs:
  greet: {run: hello, retries: 3, env: {A: "1", B: "2"}}
  dated: {run: "report {{ day }}"}
""")


def read(text):
    return read_chain(Document(dedent(text).lstrip("\n"), "c.yaml"), SETTINGS)


def located(error):
    return [f"{each.position.line}:{each.position.column} {each.message}" for each in error.problems]


def problems(text):
    """Each as `LINE:COLUMN message`."""
    with pytest.raises(InvalidDefinition) as caught:
        read(text)
    return located(caught.value)


def with_step(step):
    """A chain whose one step, `a`, stands at line 2, column 6."""
    return f"steps:\n  a: {step}\n{RULES}"
