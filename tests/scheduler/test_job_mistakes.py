"""What people write from memory, or from another scheduler, is refused before it can cost a firing."""

import pytest

from tests.scheduler.conftest import RULES, SUCCEEDS


def validate(project, keys, code):
    head = "params: {p: {type: str, default: x, identifying: false}}"
    project.chain(f"{head}\nsteps: {{s: {SUCCEEDS}}}\n{RULES}\njobs: {{j: {{{keys}}}}}")
    return project.cli("validate", code=code).output


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("trigger: {file: x}, params: {p: '{{ trigger.file }}'}", "trigger.path"),
        ("trigger: {event: x}, params: {p: '{{ trigger.day | upper }}'}", "trigger.payload"),
        ("trigger: {file: in/}", "write 'in/*'"),
        ("trigger: nightly", "{job: 'nightly'}"),
        ("schedule: '@daily', max_active_runs: 1", "overlap: allow"),
        ("schedule: '@daily', start_date: 2026-01-01", "as 'start'"),
        ("schedule: '@daily', deadline: '06:00'", "{at: '06:00'"),
        ("schedule: '@daily', deadline: 4d", "{within: '4d'"),
        ("schedule: '@daily', deadline: {at: 5th working day}", "BYSETPOS=5"),
    ],
)
def test_a_mistake_is_told_the_right_spelling(project, keys, advice):
    assert advice in validate(project, keys, 2)


def test_parameters_that_cannot_be_worked_out_are_found_before_the_firing(project):
    assert "would not run" in validate(project, "schedule: '@daily', params: {p: '{{ planned - 1 }}'}", 1)


@pytest.mark.parametrize("text", ["trigger.txt {{ trigger.payload.day }}", '{{ trigger.get("key") }}'])
def test_what_only_looks_like_a_mistake_passes(project, text):
    assert "proved" in validate(project, f"trigger: {{event: x}}, params: {{p: '{text}'}}", 0)
