from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from chainflow.definitions.params import bind, derived_from_planned, written
from chainflow.protocols.errors import BadInput
from tests.definitions.texts import REST, problems, read

BERLIN = ZoneInfo("Europe/Berlin")
PLANNED = datetime(2026, 3, 2, 2, tzinfo=BERLIN)


def declared(params):
    return read(f"params: {params}\n{REST}").spec.params


@pytest.mark.parametrize(
    ("kind", "typed", "value"),
    [
        ("str", "007", "007"),
        ("String", "{{ planned }}", "{{ planned }}"),
        ("integer", "007", 7),
        ("float", "1.5", 1.5),
        ("boolean", "No", False),
        ("date", "31.01.2026", date(2026, 1, 31)),
        ("datetime", "2026-01-31 6:30", datetime(2026, 1, 31, 6, 30, tzinfo=BERLIN)),
    ],
)
def test_a_given_value_is_typed_never_rendered_and_survives_the_store(kind, typed, value):
    params = declared(f"{{p: {{type: {kind}}}}}")
    assert bind(params, {"p": typed}, PLANNED) == {"p": value}
    assert params["p"].read(written(value)) == value


def test_a_default_sees_planned_and_the_parameters_above_it():
    params = declared(
        "{day: {type: date, default: '{{ planned.date() | previous_workday }}'}, month: {default: '{{ day.month }}'}, n: {default: 1}}"
    )
    assert bind(params, {}, PLANNED) == {"day": date(2026, 2, 27), "month": "2", "n": "1"}
    assert bind(params, {"day": "2026-07-01"}, PLANNED)["month"] == "7"
    assert derived_from_planned(params, {}) == {"day", "month"}
    assert derived_from_planned(params, {"day": "2026-07-01", "n": "{{ planned.hour }}"}) == {"n"}


def test_every_complaint_about_given_values_comes_at_once():
    with pytest.raises(BadInput) as caught:
        bind(
            declared("{day: {type: date}, rows: {type: int}, note: }"),
            {"dai": "x", "rows": "1,500", "note": "\ud83d"},
            PLANNED,
        )
    assert str(caught.value).splitlines() == [
        "there is no parameter 'dai'. Did you mean 'day'?",
        "parameter 'day' has no default. Give it with -p day=DATE",
        "parameter 'rows': '1,500' is not a whole number. Write digits only, like 1500.",
        "parameter 'note': it has half of a character (\\ud83d), which no command can be given.",
    ]


@pytest.mark.parametrize(
    ("params", "problem"),
    [
        ("{d: {type: date, default: 01/02/2026}}", "1:35 '01/02/2026' could be 2026-01-02 or 2026-02-01. Write the one you mean."),
        ("{run: {}}", "1:10 templates already have a 'run', so a parameter needs another name."),
        ("{none: {}}", "1:10 templates already have a 'none', so a parameter needs another name."),
        ("{a-b: {}}", "1:10 templates could not refer to 'a-b'. Use letters, digits and _, like business_date."),
        ("{d: date}", "1:13 a parameter has keys. Write it like {type: 'date'}."),
        ("{d: north}", "1:13 a parameter has keys. Write it like {default: 'north'}."),
        ("{d: {type: day}}", "1:20 'type' wants 'str', 'int', 'float', 'bool', 'date' or 'datetime', but got 'day'."),
        ("{d: {default: '{{ e }}'}, e: {}}", "1:23 a default sees only the parameters above it. Move 'e' above 'd'."),
        ("{d: {default: '{{ d }}'}}", "1:23 a default sees only the parameters above it. It cannot use itself."),
    ],
)  # fmt: skip
def test_a_mistake_in_a_declaration_is_located(params, problem):
    assert problems(f"params: {params}\n{REST}") == [problem]
