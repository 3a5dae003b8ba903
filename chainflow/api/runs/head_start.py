"""Let the process of a run's first step import what it needs, while the command imports the engine and the store.

This module must therefore import neither of those two.
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from chainflow.api.context import Context
from chainflow.definitions.chain import Chain
from chainflow.engine.runtime.leftovers import owner_mark
from chainflow.executors.head_start import HeadStart
from chainflow.protocols.errors import ChainflowError
from chainflow.rules.decide import decide
from chainflow.rules.snapshot import Snapshot


@contextmanager
def head_start_for(context: Context, target: str) -> Iterator[HeadStart | None]:
    """Yield a head start for the run of a chain or a job, if it would gain by one. Errors are left to the run."""
    head_start = None
    with ExitStack() as cleanup:
        with suppress(ChainflowError, OSError):
            if head_start := _begin(context, target):
                cleanup.enter_context(closing(head_start))
        yield head_start


def _begin(context: Context, target: str) -> HeadStart | None:
    folder, workspace = context.folder, context.workspace
    # A process must bear its store's identity from its start, and only a file's is known without opening the store.
    if folder.store_url:
        return None
    chain = workspace.chain(workspace.find(target)[0])
    if not (modules := _first_modules(chain, workspace.settings.spec.connections)):
        return None
    driver_id = uuid.uuid4().hex
    return HeadStart(
        folder.root, driver_id, owner_mark(driver_id, str(Path(folder.store).resolve())), modules
    )


def _first_modules(chain: Chain, connections: dict[str, str]) -> tuple[str, ...]:
    """Return what one of the steps with which the chain begins will import, if any says."""
    modules = {name: step.traits.modules(connections) for name, step in chain.steps.items()}
    starts = decide(Snapshot(chain.rule_set)).starts if any(modules.values()) else ()
    return next(filter(None, (modules[start.step] for start in starts if not start.delay)), ())
