import pytest

from chainflow.analysis.simulation.replay import Completion, Replay
from chainflow.drawing.graph import EdgeKind, graph_of, graph_of_stall
from chainflow.drawing.graph_text import as_dot, as_mermaid
from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.parsing.parser import parse_rules


def rules(text, steps="abcd"):
    return parse_rules(steps, text.replace(";", "\n"))


def arrows(graph, only=lambda edge: True):
    names = {node.id: node.label for node in graph.nodes}
    shafts = {EdgeKind.NORMAL: "-", EdgeKind.FAILURE: "!", EdgeKind.STOP: "x"}
    return [f"{names[e.source]} {shafts[e.kind]}{e.label}> {names[e.target]}" for e in graph.edges if only(e)]


@pytest.mark.parametrize(
    ("rule", "drawn"),
    [
        ("1=1 -> START a, b", ["START -> a", "START -> b"]),
        ("a COMPLETED -> END", ["a -COMPLETED> END"]),
        ("a COMPLETED AND a NOT SUCCEEDED -> END 1", ["a !COMPLETED AND NOT SUCCEEDED> END 1"]),
        ("a ERROR_CODE > 9000 -> AFTER 00:10:00 START b", ["a !ERROR_CODE > 9000: after 10m> b"]),
        ("a ERROR_CODE < 5 -> START b", ["a -ERROR_CODE < 5> b"]),
        ("a EXIT_STATUS = 'EMPTY' -> END", ["a -EXIT_STATUS = 'EMPTY'> END"]),
        ("a FAILED OR b SUCCEEDED OR a STOPPED -> START c", ["a !FAILED OR STOPPED> c", "b -> c"]),
        ("ANY(a, b) FAILED -> START c, d", ["a !FAILED> any", "b !FAILED> any", "any !> c", "any !> d"]),
        ("NOT (a FAILED OR b FAILED) -> END", ["a -NOT FAILED> all", "b -NOT FAILED> all", "all -> END"]),
        ("a SUCCEEDED AND ANY(b, c) SUCCEEDED -> END", ["b -> any", "c -> any", "a -> all", "any -> all", "all -> END"]),
        (":a.state = 'STALLED' -> STOP a", ["a xstate = 'STALLED': stop> a"]),
        (":mode != 'x' -> START a", [":mode != 'x' -> a"]),
        (":mode = 'x' OR :mode = 'x' -> START a", [":mode = 'x' -> a"]),
        ("ALL(a, b) FAILED OR ALL(a, b) FAILED -> END", ["a !FAILED> all", "b !FAILED> all", "all !> END"]),
        ("OTHERWISE -> END 2", ["OTHERWISE !> END 2"]),
    ],
)  # fmt: skip
def test_a_rule_becomes_edges(rule, drawn):
    assert arrows(graph_of("c", rules(rule))) == drawn


def test_a_handler_of_many_failures_is_one_edge():
    graph = graph_of("c", rules("ANY(*) FAILED -> END 1", "abcdefg"))
    assert arrows(graph) == ["any of 7 steps !FAILED> END 1"]
    assert graph.nodes[-1].steps == tuple("abcdefg")


def test_the_path_of_a_stall_is_the_edges_that_the_run_took():
    chain = rules(
        "TRUE -> START a; a SUCCEEDED OR d SUCCEEDED -> START b; a FAILED -> START b, c; b SUCCEEDED -> END"
    )
    run = Replay(chain, [Completion("a", StepStatus.succeeded()), Completion("b", StepStatus.failed())])
    graph = graph_of_stall("c", run, "why")
    assert arrows(graph, lambda edge: edge.on_path) == ["START -> a", "a -> b"]
    assert [(node.label, node.state) for node in graph.nodes if node.on_path] == [
        ("START", None),
        ("a", StepState.SUCCEEDED),
        ("b", StepState.FAILED),
    ]


def test_any_name_stays_text_in_mermaid_and_dot():
    graph = graph_of('say "hi"', parse_rules(["end", "<b>#1\\"], 'end FAILED -> START "<b>#1\\"'))
    assert as_mermaid(graph).splitlines() == [
        "flowchart TD",
        '  n0(["START"])',
        '  n1["end"]',
        '  n2["#60;b#62;#35;1#92;"]',
        '  n1 -.->|"FAILED"| n2',
        "  linkStyle 0 stroke:#e5534b,stroke-width:1px",
    ]
    first, *_, name, edge, last = as_dot(graph).splitlines()
    assert (first, last) == (r'digraph "say \"hi\"" {', "}")
    assert name == r'  n2 [label="<b>#1\\", shape="box"];'
    assert edge == '  n1 -> n2 [label="FAILED", style="dashed", color="#e5534b"];'
