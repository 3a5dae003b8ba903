"""Prove a chain once, and remember its verdict for that definition and this release."""

import hashlib
import os
import pickle
import threading
from functools import cache
from pathlib import Path
from typing import NamedTuple

from chainflow.definitions.chain import Chain
from chainflow.engine.launch.budget import countdown
from chainflow.protocols.states import Verdict
from chainflow.store.database import Store
from chainflow.store.queries import definitions

# Shorter than `validate` allows, since here somebody is waiting for a run to start.
BUDGET_SECONDS = 10
# The proof of a larger chain takes memory that a process never gives back, and a driver lives long.
MOST_STEPS_PROVED_HERE = 1_000


class CachedVerdict(NamedTuple):
    """A chain's verdict, with the first finding behind it."""

    verdict: Verdict
    problem: str | None


def cached_verdict(store: Store, chain: Chain) -> CachedVerdict:
    with store.read() as tx:
        if known := definitions.get_verdict(tx, chain.digest, release()):
            return CachedVerdict(*known)
    can_fork = threading.active_count() == 1
    found = (
        _prove_in_child(chain) if can_fork and len(chain.steps) > MOST_STEPS_PROVED_HERE else _prove(chain)
    )
    # A proof that ran out of time says more about the machine's load than about the chain.
    if found.verdict is not Verdict.UNDECIDED:
        with store.write() as tx:
            definitions.save_verdict(tx, chain.digest, release(), *found)
    return found


@cache
def release() -> str:
    """Identify this release by the code that verdicts depend on, since checkouts can share a version number."""
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for folder in ("analysis", "definitions", "kinds", "rules"):
        for file in sorted((package / folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _prove(chain: Chain) -> CachedVerdict:
    from chainflow.analysis.verdict import prove

    analysis = prove(chain, countdown(BUDGET_SECONDS))
    return CachedVerdict(analysis.verdict, next((finding.message for finding in analysis.findings), None))


def _prove_in_child(chain: Chain) -> CachedVerdict:
    """Prove it in a child process or, if that gives no answer, here, where its error can be seen."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writing, "wb") as pipe:
                pickle.dump(_prove(chain), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else _prove(chain)
