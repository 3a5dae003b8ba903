import pytest

from chainflow.definitions.references import MAX_NESTING
from chainflow.protocols.errors import InvalidDefinition
from chainflow.workspace.files import Workspace
from tests.definitions.texts import REST, located, with_step


def parent(project):
    return Workspace(project.folder).chain(project.root / "chains/c.yaml")


def problems(project):
    with pytest.raises(InvalidDefinition) as caught:
        parent(project)
    return located(caught.value)


def test_an_edit_of_the_child_changes_the_parents_digest(project):
    project.chain(with_step("{chain: child}"))
    project.chain(REST, "child")
    before = parent(project)
    project.chain("description: edited\n" + REST, "child")
    assert before.children["a"].name == "child"
    assert parent(project).digest != before.digest


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        ("{chain: chlid}", "2:14 there is no chain or job 'chlid'. Did you mean 'child'?"),
        ("{chain: c}", "2:14 a chain cannot run itself, but c -> c."),
        ("{chain: child}", "2:3 child has no default for 'rows', so this step must give it under 'params'."),
        ("{chain: child, params: {rows: 1, row: 2}}", "2:39 child has no parameter 'row'. Did you mean 'rows'?"),
        ("{chain: child, params: {rows: many}}", "2:36 'many' is not a whole number. Write digits only, like 1500."),
    ],
)  # fmt: skip
def test_a_step_must_fit_its_child(step, problem, project):
    project.chain(with_step(step))
    project.chain("params: {rows: {type: int}}\n" + REST, "child")
    assert problems(project) == [problem]


def test_a_parameter_of_the_same_name_is_handed_down(project):
    project.chain("params: {rows: {type: int}}\n" + with_step("{chain: child}"))
    project.chain("params: {rows: {type: int}}\n" + REST, "child")
    assert list(parent(project).children) == ["a"]


def test_a_circle_is_spelled_out(project):
    project.chain(with_step("{chain: d}"))
    project.chain(with_step("{chain: c}"), "d")
    assert problems(project) == [
        "2:14 the nested chain is invalid: chains/d.yaml:2:14: a chain cannot run itself, but c -> d -> c."
    ]


def test_depth_is_limited(project):
    project.chain(with_step("{chain: n0}"))
    for depth in range(MAX_NESTING):
        project.chain(with_step(f"{{chain: n{depth + 1}}}"), f"n{depth}")
    project.chain(REST, f"n{MAX_NESTING}")
    assert problems(project)[0].endswith(
        f"chains nest more than {MAX_NESTING} deep here. Flatten some of them."
    )
