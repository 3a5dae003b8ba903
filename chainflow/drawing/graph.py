"""Turn a chain's rules into nodes and edges, before any format or layout."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from chainflow.analysis.simulation.replay import Replay
from chainflow.protocols.formats import write_duration
from chainflow.protocols.states import StepStatus
from chainflow.rules import syntax
from chainflow.rules.explain import evaluate_condition
from chainflow.rules.syntax import And, Condition, Constant, End, Not, Or, Otherwise, Rule, RuleSet, Start

# More failure edges than this into one node would cross the whole picture, so they are drawn as one.
MAX_FAILURE_EDGES = 6


class NodeKind(StrEnum):
    """A node's kind chooses its shape."""

    START = "start"
    STEP = "step"
    JOIN = "join"
    NOTE = "note"
    END = "end"
    FAILED_END = "failed-end"
    CHAIN = "chain"


class EdgeKind(StrEnum):
    """An edge follows a success or a failure, stops a step, or stands for a need that may be skipped."""

    NORMAL = "normal"
    FAILURE = "failure"
    STOP = "stop"
    OPTIONAL = "optional"


@dataclass(frozen=True)
class GraphNode:
    """A node is a chain, a step, a start, an end, a join, or a note: a fact, OTHERWISE, or many `steps` in one."""

    id: str
    kind: NodeKind
    label: str
    # That of a step or, for a chain, that of its instance on some date.
    state: str | None = None
    on_path: bool = False
    steps: tuple[str, ...] = ()


@dataclass(frozen=True)
class GraphEdge:
    """An edge joins two nodes, by their ids, for the rule or the need on `line`."""

    source: str
    target: str
    kind: EdgeKind
    label: str
    line: int
    on_path: bool = False


@dataclass(frozen=True)
class Graph:
    """A graph shows a chain, or the needs between chains. What is `on_path` marks the way to a finding or of a run."""

    name: str
    nodes: tuple[GraphNode, ...]
    edges: tuple[GraphEdge, ...]
    caption: str = ""


def graph_of(name: str, rule_set: RuleSet, states: Mapping[str, str] | None = None) -> Graph:
    """Return the chain's graph. `states` colours the steps of a run."""
    return _GraphBuilder(rule_set, states or {}, None).build(name)


def graph_of_stall(name: str, run: Replay, caption: str) -> Graph:
    """Return the chain's graph, with the path that this run took through it."""
    rule_set = run.snapshot.rule_set
    states = {step: run.snapshot[step].state for step in rule_set.steps}
    return replace(_GraphBuilder(rule_set, states, run).build(name), caption=caption)


class _GraphBuilder:
    def __init__(self, rule_set: RuleSet, states: Mapping[str, str], run: Replay | None) -> None:
        self._rules, self._run = rule_set.rules, run
        self._nodes: dict[object, GraphNode] = {}
        self._edges: list[GraphEdge] = []
        self._node(NodeKind.START, "START")
        for step in rule_set.steps:
            on_path = bool(run and step in run.started_by)
            self._node(NodeKind.STEP, step, state=states.get(step), on_path=on_path)

    def build(self, name: str) -> Graph:
        for rule in self._rules:
            self._add_rule(rule)
        edges = self._merge_failure_edges(list(dict.fromkeys(self._edges)))
        on_path = {end for edge in edges if edge.on_path for end in (edge.source, edge.target)}
        nodes = (replace(node, on_path=True) if node.id in on_path else node for node in self._nodes.values())
        return Graph(name, tuple(nodes), tuple(edges))

    def _node(self, kind: NodeKind, label: str, key: object = None, **fields: Any) -> str:
        node = GraphNode(f"n{len(self._nodes)}", kind, label, **fields)
        return self._nodes.setdefault((kind, label, key), node).id

    def _add_rule(self, rule: Rule) -> None:
        action = rule.action
        if isinstance(action, End):
            targets = {self._node(NodeKind.FAILED_END if action.code else NodeKind.END, str(action)): False}
        else:
            targets = {self._node(NodeKind.STEP, step): self._acted(rule, step) for step in action.steps}
        for edge in self._edges_from(rule.condition, rule, any(targets.values()), joined=len(targets) > 1):
            label = ": ".join(filter(None, [edge.label, _action_label(action)]))
            kind = EdgeKind.STOP if isinstance(action, syntax.Stop) else edge.kind
            self._edges += [
                replace(edge, target=target, kind=kind, label=label, on_path=edge.on_path and acted)
                for target, acted in targets.items()
            ]

    def _acted(self, rule: Rule, step: str) -> bool:
        run = self._run
        return run is not None and rule in (run.started_by.get(step), run.told_to_stop_by.get(step))

    def _edges_from(
        self, condition: Condition | Otherwise, rule: Rule, fired: bool, joined: bool
    ) -> list[GraphEdge]:
        """Return edges without a target, any one of which stands for the condition. If `joined`, only one."""

        def edge(source: str, kind: EdgeKind = EdgeKind.NORMAL, label: str = "") -> GraphEdge:
            return GraphEdge(source, "", kind, label, rule.line, fired)

        if isinstance(condition, Otherwise):
            return [edge(self._node(NodeKind.NOTE, str(condition)), EdgeKind.FAILURE)]
        if condition == Constant(True):
            return [edge(self._node(NodeKind.START, "START"))]
        if step := _only_step(condition):
            return [
                edge(
                    self._node(NodeKind.STEP, step), _edge_kind(condition), _condition_label(condition, step)
                )
            ]
        if isinstance(condition, Not) and isinstance(condition.operand, And | Or):
            opposite = Or if isinstance(condition.operand, And) else And
            condition = opposite(tuple(map(syntax.negated, condition.operand.operands)))
        if not isinstance(condition, And | Or):
            return [edge(self._node(NodeKind.NOTE, str(condition)))]

        is_any, groups = isinstance(condition, Or), _by_step(condition)
        true_ones = [group for group in groups if is_any and self._holds(group)] or groups
        inputs = [
            each
            for group in groups
            for each in self._edges_from(
                group, rule, fired and (true_ones is groups or group in true_ones), joined=not is_any
            )
        ]
        if is_any and not joined:
            return inputs
        join = self._node(NodeKind.JOIN, "any" if is_any else "all", key=len(self._nodes))
        self._edges += [replace(each, target=join) for each in inputs]
        failures = [each.kind is EdgeKind.FAILURE for each in inputs]
        return [edge(join, EdgeKind.FAILURE if (all if is_any else any)(failures) else EdgeKind.NORMAL)]

    def _holds(self, condition: Condition) -> bool:
        run = self._run
        return run is not None and bool(
            evaluate_condition(condition, run.snapshot.__getitem__, run.snapshot.facts)
        )

    def _merge_failure_edges(self, edges: list[GraphEdge]) -> list[GraphEdge]:
        nodes = {node.id: node for node in self._nodes.values()}
        bundles: defaultdict[tuple[str, str], list[GraphEdge]] = defaultdict(list)
        for edge in edges:
            is_from_step = nodes[edge.source].kind is NodeKind.STEP
            if edge.kind is EdgeKind.FAILURE and is_from_step and not edge.on_path:
                bundles[edge.target, edge.label].append(edge)
        merged: set[GraphEdge] = set()
        summaries = []
        for (target, label), bundle in bundles.items():
            if len(bundle) > MAX_FAILURE_EDGES:
                steps = tuple(dict.fromkeys(nodes[edge.source].label for edge in bundle))
                needs_all = (nodes[target].kind, nodes[target].label) == (NodeKind.JOIN, "all")
                how_many = "all" if needs_all else "any of"
                note = self._node(NodeKind.NOTE, f"{how_many} {len(steps):,} steps", key=steps, steps=steps)
                summaries.append(GraphEdge(note, target, EdgeKind.FAILURE, label, bundle[0].line))
                merged.update(bundle)
        return [edge for edge in edges if edge not in merged] + summaries


def _action_label(action: syntax.Action) -> str:
    if isinstance(action, Start) and action.delay:
        return f"after {write_duration(action.delay)}"
    return "stop" if isinstance(action, syntax.Stop) else ""


def _only_step(condition: Condition) -> str | None:
    steps = {test.step for test in syntax.step_tests(condition)}
    return steps.pop() if len(steps) == 1 and not any(syntax.outside_facts(condition)) else None


def _by_step(condition: And | Or) -> list[Condition]:
    """Return the operands, with those that test the same step combined."""
    groups: defaultdict[object, list[Condition]] = defaultdict(list)
    for operand in _flattened(condition):
        if step := _only_step(operand):
            groups[step].append(operand)
        else:
            groups[operand] = [operand]  # Combined with a copy of itself, it would be split again for ever.
    return [syntax.combined(type(condition), group) for group in groups.values()]


def _flattened(condition: And | Or) -> Iterator[Condition]:
    for operand in condition.operands:
        if isinstance(operand, And | Or) and type(operand) is type(condition):
            yield from _flattened(operand)
        else:
            yield operand


def _edge_kind(condition: Condition) -> EdgeKind:
    """Return FAILURE for a condition that some completion meets, but no success."""

    def holds(status: StepStatus) -> bool:
        return bool(evaluate_condition(condition, lambda _: status))

    codes, texts = {1}, list[str | None]([None])
    for test in syntax.step_tests(condition):
        match test:
            case syntax.CodeCompare(code=code):
                codes.update((code - 1, code, code + 1))
            case syntax.CodeIn(codes=listed):
                codes.update((listed[0], max(listed) + 1))
            case syntax.ExitStatusIn():
                texts.append(test.texts[0])
    failures = [StepStatus.failed(code, text) for code in codes if code > 0 for text in texts]
    failures.append(StepStatus.stopped())
    is_failure = any(map(holds, failures)) and not any(holds(StepStatus.succeeded(text)) for text in texts)
    return EdgeKind.FAILURE if is_failure else EdgeKind.NORMAL


def _condition_label(condition: Condition, step: str) -> str:
    """Return the test without the step's name. The usual one, SUCCEEDED, gets no label."""
    name = re.escape(syntax.quoted(step))
    text = re.sub(rf"(?<![^ (])(?:{name} (?=[A-Z])|:{name}\.)", "", str(condition))
    return "" if text == "SUCCEEDED" else text
