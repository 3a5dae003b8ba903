"""For the usual chains the bound is exact: it is proved, and a second less is refuted."""

import json
from datetime import timedelta

import pytest

from chainflow.analysis.validate import analyse_chain
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from chainflow.definitions.references import with_children
from chainflow.definitions.settings import Settings
from chainflow.protocols.formats import read_duration
from tests.analysis.shapes import layers, line, parallel, written

OTHERWISE = "OTHERWISE -> END 1"
ONLY_S = "TRUE -> START s; s COMPLETED -> END s.ERROR_CODE"
TIMER = {"run": "true", "timeout": "1s", "stop_grace": 0}
EXISTS = "EXISTS (SELECT 1 FROM feeds)"


def work(timeout=None, **keys):
    return {"run": "x", "stop_grace": 0, **({"timeout": timeout} if timeout else {}), **keys}


def chain(steps, rules, inner=None, **head):
    text = json.dumps({"steps": steps, "rules": rules.split("; "), "connection": "db", **head}, indent=1)
    return with_children(read_chain(Document(text, "c.yaml"), Settings(readable=False)), lambda _: inner)


def check(span, steps, rules, *, seconds=60, **head):
    claimed = chain(steps, rules, properties=[{"ends_within": span}], **head)
    result = analyse_chain(
        claimed, lambda: seconds, lambda: lambda: 0, is_thorough=len(steps) < 300, pools={"dwh": 2}
    )
    return result.time_bound or next(each for each in result.findings if each.code.startswith("property"))


def all_at_once(steps):
    return steps, f"TRUE -> START {', '.join(steps)}; ALL(*) COMPLETED -> END"


def nested(steps, rules):
    return {"inner": chain(steps, rules)}


CLEANS_UP = nested(
    {"a": work("1h"), "clean": work("3h")},
    "TRUE -> START a; a SUCCEEDED -> END; a FAILED -> START clean; OTHERWISE -> END 1",
)
EITHER = "TRUE -> START a; a SUCCEEDED -> START b; a FAILED -> START c; b COMPLETED OR c COMPLETED -> START d"
EXACT = {
    "grace counts once in a line": ("2h10s", {n: {"run": "x", "timeout": "1h"} for n in "ab"}, f"TRUE -> START a; a SUCCEEDED -> START b; b SUCCEEDED -> END; {OTHERWISE}", {}),
    "retries, with delays that grow to an hour": ("6h20m40s", {"s": work("1h", retries=3, retry_delay="20m", retry_backoff=3, stop_grace=10)}, ONLY_S, {}),
    "a wait has no grace": ("2h1s", {"s": {"wait": {"sql": "SELECT 1", "connection": "db"}, "timeout": "1h", "retries": 1}}, ONLY_S, {}),
    "skipped steps and their delays take no time": ("1h", {"a": work(skip=True), "s": work("1h")}, "TRUE -> AFTER 05:00:00 START a; a COMPLETED -> START s; s COMPLETED -> END", {}),
    "a delay for one code": ("3h10m", {"a": work("1h", stop_grace=10), "b": work("2h")}, f"TRUE -> START a; a ERROR_CODE IN (3, 4) -> AFTER 00:10:00 START b; {OTHERWISE}", {}),
    "branches exclude each other": ("5h", {"a": work("1h"), "b": work("3h"), "c": work("2h"), "d": work("1h")}, f"{EITHER}; {OTHERWISE}", {}),
    "even on one slot": ("5h", {"a": work("1h"), "b": work("3h"), "c": work("2h"), "d": work("1h")}, f"{EITHER}; {OTHERWISE}", {"max_parallel": 1}),
    "and after they have joined": ("6h", {"a": work("1h"), "b": work("3h"), "c": work("1h"), "d": work("1h"), "e": work("1h"), "f": work("3h")}, f"{EITHER}; d COMPLETED AND a SUCCEEDED -> START e; d COMPLETED AND a FAILED -> START f; {OTHERWISE}", {}),
    "the first to finish ends it": ("1h", {"a": work("1h"), "b": work()}, "TRUE -> START a, b; ANY(*) COMPLETED -> END", {}),
    "a timer ends it": ("4h46s", {"s": work(stop_grace=45), "timer": TIMER}, f"{ONLY_S}; TRUE -> AFTER 04:00:00 START timer; timer COMPLETED -> END 1", {}),
    "a timer stops a wait": ("3h1s", {"s": {"wait": {"event": "e"}}, "timer": TIMER, "late": work("1h")}, f"TRUE -> START s; TRUE -> AFTER 02:00:00 START timer; timer COMPLETED -> STOP s; s STOPPED -> START late; s SUCCEEDED -> END; {OTHERWISE}", {}),
    "the clock stops a step": ("2h5m45s", {"s": work(stop_grace=45)}, f"{ONLY_S}; :s.state = 'RUNNING' AND :s.start_date < SYSDATE - 2/24 -> STOP s", {"evaluation_interval": "5m"}),
    "the clock ends a poll": ("3h5m", {"s": work("1h")}, f"{EXISTS} -> START s; s COMPLETED -> END; SYSDATE >= :planned + INTERVAL '3' HOUR -> END 1", {"evaluation_interval": "5m"}),
    "a query chooses a branch": ("3h", {"a": work("2h"), "b": work("3h")}, f"{EXISTS} -> START a; NOT {EXISTS} -> START b; ANY(*) COMPLETED -> END", {}),
    "five steps on two slots": ("3h", *all_at_once({n: work("1h") for n in "abcde"}), {"max_parallel": 2}),
    "or in a pool of two": ("3h", *all_at_once({n: work("1h", pool="dwh") for n in "abcde"}), {"max_parallel": 4}),
    "two phases on two slots": ("4h", {f"{p}{n}": work("1h") for p in "ab" for n in range(4)}, "TRUE -> START a0, a1, a2, a3; ALL(a*) COMPLETED -> START b0, b1, b2, b3; ALL(b*) COMPLETED -> END", {"max_parallel": 2}),
    "parts take turns": ("3h", {"s": work("1h", partition={"values": list("abcde"), "max_parallel": 2})}, ONLY_S, {"max_parallel": 4}),
    "ranges are planned first": ("3h", {"s": work("1h", partition={"ranges": {"table": "t", "key": "k", "connection": "db", "parts": 8}})}, ONLY_S, {"max_parallel": 4}),
    "a nested failure is paid for once": ("6h", {n: {"chain": "inner"} for n in "abc"}, f"TRUE -> START a; a SUCCEEDED -> START b; b SUCCEEDED -> START c; {OTHERWISE}", CLEANS_UP),
    "a timeout ends a nested chain": ("1h45s", {"s": {"chain": "inner", "timeout": "1h"}}, ONLY_S, nested({"s": work(stop_grace=45)}, ONLY_S)),
    "a nested chain is retried": ("2h1s", {"s": {"chain": "inner", "retries": 1}}, ONLY_S, nested({"s": work("1h")}, ONLY_S)),
}  # fmt: skip


@pytest.mark.parametrize("case", EXACT)
def test_the_bound_is_exact(case):
    span, steps, rules, head = EXACT[case]
    bound = read_duration(span)
    assert check(span, steps, rules, **head).at_most == bound
    assert check((bound - timedelta(seconds=1)).total_seconds(), steps, rules, **head).code == "property"


def test_a_refutation_gives_the_slow_path():
    steps = {"a": work("1h", retries=1), "b": work("1h"), "c": work("1h")}
    rules = f"TRUE -> START a; a FAILED -> AFTER 00:10:00 START b, c; {OTHERWISE}"
    assert check("4h", steps, rules, max_parallel=1).message == (
        "this property does not hold: a run can take 4h10m1s: 'a' 2h0m1s (with 2 attempts),"
        " then 'c' 2h10m (with a delay of 10m, 1h without a slot)."
    )


def test_or_else_all_that_has_no_limit():
    steps = {
        "a": work(),
        "limited": work("1h"),
        "w": {"wait": {"file": "f"}},
        "n": {"chain": "inner"},
        "cut": {"chain": "inner", "timeout": "1h"},
        "p": work("1h", partition={"files": "*.csv"}),
        "ask": work("1h", pause_before=True),
        "unused": work(),
    }
    rules = f"TRUE -> START a; a FAILED -> START w, n, cut, p, ask; {EXISTS} -> START limited; {OTHERWISE}"
    message = check("4h", steps, rules, evaluation_interval="1m", **nested({"s": work()}, ONLY_S)).message
    assert message.startswith(
        "this property does not hold: a run can go on for ever. No timeout: 'a', 'w', 'n.s'."
        " No limit to the number of parts: 'p'. Paused for an operator: 'ask'. No limit to polling: line "
    )
    assert "{wait: {sql:" in message


@pytest.mark.parametrize(
    ("steps", "rules", "head", "code", "words"),
    [
        ({"s": work("1h")}, "TRUE -> START s; s SUCCEEDED -> END", {}, "property", "a run can stall"),
        ({"s": work("1h")}, f"{EXISTS} -> START s; s COMPLETED -> END", {"evaluation_interval": 5}, "property", "No limit to polling"),
        ({"s": work("1h")}, "TO_CHAR(SYSDATE, 'HH24') = '06' -> START s; s COMPLETED -> END", {"evaluation_interval": 5}, "property-undecided", "not known when TO_CHAR"),
        ({"a": work("1h"), "s": work("1h")}, f"TRUE -> START a; NVL(:a.error_code, -1) >= 0 -> START s; {OTHERWISE}", {}, "property-undecided", "can change while 'a'"),
        ({"s": {"chain": "inner"}}, f"{ONLY_S}; {OTHERWISE}", nested({"s": work("1h")}, "TRUE -> START s; s SUCCEEDED -> END"), "property-undecided", "may stall"),
        ({"s": {"chain": "inner", "timeout": "1h"}}, ONLY_S, nested({"s": work("1h", pause=True)}, ONLY_S), "property-undecided", "'s.s' pauses"),
        (*all_at_once({n: {"chain": "inner"} for n in "abc"}), nested({"s": work("2h", pool="dwh")}, ONLY_S), "property-undecided", "takes 2h, but the least that could be proved is 4h"),
    ],
)  # fmt: skip
def test_what_cannot_be_proved_is_not(steps, rules, head, code, words):
    finding = check("2h30m", steps, rules, **head)
    assert (finding.code, words in finding.message) == (code, True), finding.message


@pytest.mark.parametrize(("shape", "slots", "hours"), [(line, 1, 400), (parallel, 8, 50), (layers, None, 16)])
def test_a_large_chain_needs_no_solver(shape, slots, hours, monkeypatch):
    monkeypatch.delattr("chainflow.analysis.duration.bounds.DurationQuery")
    names, rules = written(shape, 400, "a code for each step")
    given = {name: work("1h") for name in names}, "; ".join(rules)
    head = {"max_parallel": slots} if slots else {}
    assert check(f"{hours}h", *given, **head).at_most == timedelta(hours=hours)
    assert check(f"{hours - 1}h", *given, **head).code == "property"


def test_validate_shows_the_bound_and_what_it_assumes(project):
    project.write("chainflow.yaml", "pools: {dwh: 1}")
    step = work("1h", pool="dwh", partition={"values": ["north", "south"]})
    project.one_step(step, "properties: [{ends_within: 4h}]")
    shown = project.cli("validate").stdout
    assert "properties proved: 1 of 1" in shown
    assert "A run ends at most 2h after its start, assuming that:\n    - a slot is free" in shown
    assert project.json("validate")["chains"][0]["time_bound"]["at_most"] == 7200
    project.one_step(step, "properties: [{ends_within: 90m}]")
    assert "a run can take 2h" in project.cli("validate", code=1).stdout
    project.one_step(step, "properties: [{ends_within: soon}]")
    assert "'soon' is not a span of time" in project.cli("validate", code=2).stdout
