import random

import pytest

from chainflow import templates
from chainflow.definitions.variables import VarFiller, Vars

TEMPLATES = [
    "{{ vars.a }}",
    "x {{vars.a}}/{{ vars . b }} y\n",
    "x  {{- vars.a -}}  y",
    "{{ vars.a | upper }} {{ vars.a ~ day ~ vars.b }} {{ vars.a.split('/')[0] }}",
    "{% if vars.a == vars.b %}same{% else %}{{ vars['b'] }}{% endif %}",
    "{% raw %}{{ vars.a }}{% endraw %} {{ 'vars.a' }} vars.a {{ vars.b }}",
    "{{ vars.get('c', 'none') }} {{ vars | length }} {{ {'vars': vars.a}.vars }} {{ dict(vars=vars.b).vars }}",
    "{% for name in ['a', 'b'] -%}\n  {{ vars[name] }}\n{%- endfor %}",
    "{{ vars.a }}{{ vars.b }}{{ day }}",
]
PIECES = [
    "",
    " ",
    "a/b",
    "{",
    "}}",
    "{{ day }}",
    "%",
    "${HOME}",
    "'",
    '"',
    "\\",
    "\\n",
    "\n",
    "\r",
    "é",
    "😀",
]


@pytest.mark.parametrize("text", TEMPLATES)
def test_a_filled_template_renders_as_it_would_with_the_vars(text):
    choose = random.Random(text).choices
    for _ in range(25):
        values = {name: "".join(choose(PIECES, k=2)) for name in "ab"}
        filled = VarFiller(Vars(values)).fill(text)
        assert templates.render(filled, {"day": "d"}) == templates.render(text, {"day": "d", "vars": values})
        assert "${" not in filled


def test_a_templates_own_variable_of_that_name_is_left_alone():
    text = "{% for vars in [{'a': 1}] %}{{ vars.a }}{% endfor %}"
    assert VarFiller(Vars({"a": "2"})).fill(text) == text


def test_vars_read_the_environment(monkeypatch):
    monkeypatch.setenv("REGION", "eu")
    monkeypatch.delenv("ZONE", raising=False)
    found = Vars.read({"a": "s3://${REGION}/x", "b": "${ZONE:-west}", "c": "${ZONE}"}, {})
    assert found.values == {"a": "s3://eu/x", "b": "west"}
    assert "ZONE, which is not set" in found.missing["c"]
