from textwrap import dedent
from xml.etree.ElementTree import fromstring

import pytest

CHAIN = """
    params: {mode: {default: full}}
    steps:
      extract: {shell: touch ran}
      load: {shell: touch ran}
      alert: {shell: touch ran}
    rules: |
      TRUE -> START extract
      extract SUCCEEDED AND :mode = 'full' -> START load
      extract ERROR_CODE = 3 -> START alert
      load SUCCEEDED -> END
      alert COMPLETED -> END extract.ERROR_CODE
"""


@pytest.fixture(autouse=True)
def chain(project):
    project.chain(CHAIN)


def test_simulate_says_which_rule_fired_when_and_runs_nothing(project):
    assert project.cli("simulate", "c", "--fail", "extract=3", code=1).stdout == dedent("""\
        fact1 is true: :mode = 'full'

        0. the run begins
             line 7: TRUE -> START extract
        1. extract FAILED with code 3
             line 9: extract ERROR_CODE = 3 -> START alert
        2. alert SUCCEEDED
             line 11: alert COMPLETED -> END extract.ERROR_CODE

        c would be FAILED with code 3
          never started: load
    """)
    assert [path.name for path in project.root.iterdir()] == ["chains"]


def test_a_stall_lists_the_unmet_rules(project):
    report = project.json("simulate", "c", "-p", "mode=delta", code=3)
    assert report["state"] == "CHAIN_STALLED"
    assert [unmet["parts"] for unmet in report["unmet"][:2]] == [
        [{"wanted": ":mode = 'full'", "actual": None}],
        [{"wanted": "extract ERROR_CODE = 3", "actual": "extract SUCCEEDED"}],
    ]
    assert (
        "needs load SUCCEEDED, but load STOPPED"
        in project.cli("simulate", "c", "--stop", "load", code=3).stdout
    )


def test_a_fact_that_is_given_outweighs_the_parameters(project):
    project.cli("simulate", "c", "-p", "mode=delta", "--fact", ":mode = 'full'=true")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fail laod", "there is no step 'laod'. Did you mean 'load'?"),
        ("--fail load=x", "'x' is not a valid integer"),
        ("--exit-status load", "write STEP=TEXT"),
        ("--fact mode", "'mode' must end in =true or =false."),
        ("--fact day=true", "no outside fact matches 'day'. Name one of:\n  fact1: :mode = 'full'"),
        ("--stall load", "only a nested chain can stall, and 'load' is a shell step."),
        ("-p day=1", "there is no parameter 'day'."),
    ],
)
def test_a_wrong_argument_is_named(project, arguments, message):
    assert message in project.cli("simulate", "c", *arguments.split(), code=2).stderr


def test_graph_highlights_the_way_to_a_stall_unless_told_not_to(project):
    graph = project.json("graph", "c")
    assert "can stall" in graph["caption"]
    assert [node["label"] for node in graph["nodes"] if node["on_path"]][:2] == ["START", "extract"]
    assert not any(node["on_path"] for node in project.json("graph", "c", "--plain")["nodes"])


def test_graph_in_each_format(project):
    assert project.cli("graph", "c").stdout.startswith("flowchart TD\n")
    assert project.cli("graph", "c", "--format", "dot").stdout.startswith('digraph "c" {\n')
    svg = fromstring(project.cli("graph", "c", "--format", "svg").stdout)
    assert "on-path" in svg.find(".//*[@data-step='extract']").get("class")


def test_the_stall_of_a_nested_chain_is_drawn_and_can_be_played(project):
    project.chain("steps: {inner: {chain: c}}\nrules: [TRUE -> START inner, inner COMPLETED -> END]", "outer")
    assert [node["state"] for node in project.json("graph", "outer")["nodes"]] == [None, "STALLED", None]
    assert project.json("simulate", "outer", "--stall", "inner", code=3)["steps"][0]["state"] == "STALLED"
