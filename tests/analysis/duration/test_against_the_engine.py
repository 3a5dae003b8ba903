"""No run of the engine's own state machine may take longer than the bound that is proved for its chain."""

import json
import math
import random

import pytest

from chainflow.analysis.duration.bounds import ChainTree
from chainflow.analysis.verdict import prove
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from chainflow.definitions.references import with_children
from chainflow.definitions.settings import Settings
from chainflow.protocols.states import Verdict
from tests.analysis.duration.clocked import ClockedRuns
from tests.analysis.random_chains import KINDS, random_condition, some

POOLS = {"one": 1, "two": 2}
FACTS = [":mode = 1", "EXISTS (SELECT 1 FROM t)", "NOT EXISTS (SELECT 1 FROM t)"]


def random_step(rng, has_pools, may_nest):
    keys = {"timeout": rng.choice([20, 60, 100, 300])} if rng.random() < 0.93 else {}
    if rng.random() < 0.25:
        keys |= {"retries": rng.randint(1, 2), "retry_delay": rng.choice([0, 7, 90])}
    kind = rng.random()
    if kind < 0.15:
        return {"wait": {"event": "e"}, **keys}
    if kind < 0.3 and may_nest:
        return {"chain": "inner", **(keys if rng.random() < 0.5 else {})}
    keys |= {"run": "x", "stop_grace": rng.choice([0, 10, 45]), "skip": rng.random() < 0.05}
    if has_pools and rng.random() < 0.6:
        keys["pool"] = rng.choice(list(POOLS))
    if rng.random() < 0.15:
        parts = rng.randint(1, 5)
        ranges = {"table": "t", "key": "k", "connection": "db", "parts": parts}
        keys["partition"] = rng.choice([{"values": list("abcde"[:parts])}, {"ranges": ranges}])
        keys["partition"] |= rng.choice([{}, {"max_parallel": rng.randint(1, 3)}])
    return keys


def random_rules(rng, steps):
    kinds, has_facts = [kind for kind in KINDS if rng.random() < 0.25], rng.random() < 0.25

    def condition(among):
        step = rng.choice(among)
        text = rng.choice([f"{step} COMPLETED", f"{step} SUCCEEDED", random_condition(rng, among, kinds, 1)])
        since = rng.choice([":planned", f":{step}.start_date", f":{step}.end_date"])
        clock = (
            f"SYSDATE {rng.choice(['>', '>=', '>', '<'])} {since} + INTERVAL '{rng.choice([30, 150])}' SECOND"
        )
        if has_facts and rng.random() < 0.4:
            return rng.choice([clock, f"({text}) AND {clock}", f"({text}) AND {rng.choice(FACTS)}"])
        return text

    def start(*targets):
        return rng.choice(["", "", "", "AFTER 00:00:50 "]) + f"START {', '.join(targets)}"

    roots = rng.randint(1, len(steps) - 1)
    rules = [f"TRUE -> {start(step)}" for step in steps[:roots]]
    rules += [f"{condition(steps[:n])} -> {start(steps[n])}" for n in range(roots, len(steps))]
    rules += [f"{condition(steps)} -> {start(*some(rng, steps, 2))}" for _ in range(rng.random() < 0.2)]
    rules += [f"{condition(steps)} -> STOP {rng.choice(steps)}" for _ in range(rng.choice([0, 0, 1, 2]))]
    ends = ["END", "END 3", f"END {steps[-1]}.ERROR_CODE"]
    rules += [f"{condition(steps[-2:])} -> {rng.choice(ends)}" for _ in range(rng.randint(0, 2))]
    return [*rules, "ALL(*) COMPLETED -> END", *(["OTHERWISE -> END 1"] if rng.random() < 0.9 else [])]


def random_chain(rng, *, may_nest=True):
    steps, has_pools = [f"s{n}" for n in range(rng.randint(2, 6 if may_nest else 3))], rng.random() < 0.3
    written = {
        "params": {"mode": {"type": "integer", "default": 1}},
        "connection": "db",
        "steps": {step: random_step(rng, has_pools or not may_nest, may_nest) for step in steps},
        "rules": random_rules(rng, steps),
        **rng.choice([{}, {"evaluation_interval": 40}]),
        **rng.choice([{}, {}, {"max_parallel": rng.randint(1, 3)}]),
    }
    chain = read_chain(Document(json.dumps(written, indent=1), "c.yaml"), Settings(readable=False))
    inner = may_nest and random_chain(rng, may_nest=False)
    return with_children(chain, lambda _: inner)


def hold_against_the_engine(seed, runs):
    """Return the bounds and the engine's slowest run in seconds, or None if the chain can stall."""
    rng = random.Random(seed)
    chain = random_chain(rng)
    if any(prove(each, lambda: 60).verdict is Verdict.STALLS for each in (chain, *chain.children.values())):
        return None
    bounds = ChainTree(POOLS, lambda: 60).bounds_of(chain, {}, is_restarted=False)
    bounds.narrow()
    lower, upper = (
        bounds.slowest_run.duration / 1000 if bounds.slowest else 0,
        max(bounds.upper.values()) / 1000,
    )
    assert lower <= upper, chain.document.text
    slowest = (
        max(ClockedRuns(chain, POOLS, rng).seconds for _ in range(runs)) if upper < math.inf else math.inf
    )
    assert slowest <= upper, chain.document.text
    return lower, upper, slowest


@pytest.mark.parametrize("first", [0, pytest.param(20, marks=pytest.mark.slow)])
def test_no_run_outlasts_the_bound_and_many_reach_it(first):
    results = [hold_against_the_engine(seed, runs=25) for seed in range(first, first + 20)]
    finite = [each for each in results if each and each[1] < math.inf]
    assert sum(slowest == upper for _, upper, slowest in finite) >= len(finite) / 4 > 0
