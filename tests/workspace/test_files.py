import pytest

from chainflow.definitions.document import MAX_FILE_BYTES
from chainflow.definitions.references import MAX_NESTING
from chainflow.protocols.errors import BadInput, InvalidDefinition
from chainflow.workspace.files import Workspace

RULES = "rules: ['TRUE -> START s', 's COMPLETED -> END']\n"
PLAIN = "steps: {s: {run: 'true'}}\n" + RULES
WITH_JOB = PLAIN + "jobs: {Nightly: {schedule: '@daily'}}\n"


def nesting(child):
    return f"steps: {{s: {{chain: {child}}}}}\n{RULES}"


def only_problem(project, file):
    with pytest.raises(InvalidDefinition) as caught:
        Workspace(project.folder).unique_chain(file)
    [problem] = caught.value.problems
    return problem


@pytest.mark.parametrize(
    ("wanted", "job"),
    [
        ("load", None),
        ("LOAD", None),
        ("etl", None),
        ("etl.yaml", None),
        ("chains/etl.yaml", None),
        ("nightly", "Nightly"),
    ],
)
def test_a_chain_is_found_by_name_file_or_job(project, wanted, job):
    file = project.chain("chain: load\n" + WITH_JOB, "etl")

    assert Workspace(project.folder).find(wanted) == (file, job)


@pytest.mark.parametrize(
    ("wanted", "message"), [("laod", "Did you mean 'load'"), ("x/load.yaml", "there is no file")]
)
def test_what_is_not_found_gets_advice(project, wanted, message):
    project.chain(PLAIN, "load")

    with pytest.raises(BadInput, match=message):
        Workspace(project.folder).find(wanted)


def test_a_broken_file_is_still_found_and_hides_no_other(project):
    broken, sound = project.chain("steps: [", "broken"), project.chain(WITH_JOB, "sound")
    workspace = Workspace(project.folder)

    assert [workspace.find(name)[0] for name in ("broken", "nightly")] == [broken, sound]


def test_a_stray_copy_does_not_displace_the_original(project):
    original, copy = (project.chain("chain: load\n" + PLAIN, name) for name in ("load", "a copy"))

    assert Workspace(project.folder).unique_chain(original).name == "load"
    assert only_problem(project, copy).message.startswith("chains/load.yaml already has a chain 'load'")


def test_job_names_clash_whatever_their_case(project):
    project.chain(WITH_JOB, "a")

    problem = only_problem(project, project.chain(WITH_JOB.replace("Nightly", "nightly"), "b"))

    assert (problem.code, problem.position.line) == ("duplicate-name", 3)


def test_a_nested_chain_beside_its_parent_comes_first(project):
    project.chain(PLAIN, "child")
    project.write("other/child.yaml", PLAIN)

    parent = Workspace(project.folder).chain(project.write("other/parent.yaml", nesting("child")))

    assert parent.children["s"].file == "other/child.yaml"


@pytest.mark.parametrize(
    ("child", "code", "message"),
    [
        ("a", "recursion", "a -> a"),
        ("b", "recursion", "a -> b -> a"),
        ("gone", "missing-chain", "no chain or job 'gone'"),
        ("nightly", "missing-chain", "is a job. Name its chain, c."),
    ],
)
def test_a_nested_chain_must_exist_and_not_be_its_own_ancestor(project, child, code, message):
    project.chain(nesting("a"), "b")
    project.chain(WITH_JOB, "c")

    problem = only_problem(project, project.chain(nesting(child), "a"))

    assert problem.code == code
    assert message in problem.message


def test_nesting_has_a_limit(project):
    project.chain(PLAIN, "c0")
    *_, deepest, too_deep = (project.chain(nesting(f"c{n}"), f"c{n + 1}") for n in range(MAX_NESTING + 1))

    assert Workspace(project.folder).chain(deepest).children
    assert f"more than {MAX_NESTING} deep" in only_problem(project, too_deep).message


def test_a_file_saved_on_windows_reads_the_same(project):
    file = project.chain("")
    file.write_bytes(("chain: café\n" + WITH_JOB).replace("\n", "\r\n").encode("utf-8-sig"))

    chain = Workspace(project.folder).chain(file)

    assert (chain.name, list(chain.spec.jobs)) == ("café", ["Nightly"])


@pytest.mark.parametrize(
    ("content", "place", "message"),
    [
        ("#\nchain: café".encode("cp1252"), "chains/c.yaml:2:11", "0xe9 is not UTF-8"),
        (PLAIN.encode("utf-16"), "chains/c.yaml:1:1", "Save the file as UTF-8"),
        (b"#" * (MAX_FILE_BYTES + 1), "chains/c.yaml", "over the limit"),
    ],
    ids=["cp1252", "utf-16", "huge"],
)
def test_a_file_that_cannot_be_read_says_why(project, content, place, message):
    file = project.chain("")
    file.write_bytes(content)

    problem = only_problem(project, file)

    assert str(problem.position) == place
    assert message in problem.message
