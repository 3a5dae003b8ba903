"""Notice an event that nothing waits for, which is most often a typing mistake."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.permissions import with_nested
from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import BadInput, suggest
from chainflow.store.queries import definitions
from chainflow.workspace.text import read_text


def unawaited_warning(tx: Connection, context: Context, name: str) -> str | None:
    """Return a warning unless a wait step or a trigger has this name, in the files or in a definition still in use."""
    wanted = name.casefold()
    known: dict[str, str] = {}
    for chain in _chains(tx, context, wanted):
        # A file that names it but cannot be read may well wait for it.
        if chain is None:
            return None
        known |= {each.casefold(): each for each in _event_names(chain)}
        if wanted in known:
            return None
    # The store may be reached from a folder that has no definitions at all.
    if not (known or context.folder.chain_files()):
        return None
    advice = suggest(name, sorted(known.values()), "events that something waits for")
    return f"no wait step or trigger names the event '{name}', so nothing will take it. {advice}"


def check_event(tx: Connection, context: Context, name: str) -> None:
    """Raise Forbidden unless the asker may act on every chain that could take the event."""
    permissions, wanted = context.permissions, name.casefold()
    permissions.check_action()
    if not permissions.is_limited:
        return
    chains = list(_chains(tx, context, wanted))
    takers = [chain for chain in chains if chain and wanted in map(str.casefold, _event_names(chain))]
    # It is kept until it is taken, so one that no chain is known to take may be for any.
    if None in chains or not takers:
        permissions.check_unlimited()
    permissions.check_action(each.name for chain in takers for each in with_nested(chain))


def _chains(tx: Connection, context: Context, wanted: str) -> Iterator[Chain | None]:
    """Yield the definitions, the likeliest first, so that a right name costs little in a large workspace."""
    files = context.folder.chain_files()
    likely = dict.fromkeys(file for file in files if _mentions(file, wanted))
    for file in likely:
        try:
            yield context.workspace.chain(file)
        except BadInput:
            yield None
    for digest in definitions.in_force(tx):
        with suppress(BadInput):  # A later chainflow may refuse what an earlier one took.
            yield definitions.pinned(tx, digest)
    for file in (file for file in files if file not in likely):
        with suppress(BadInput):
            yield context.workspace.chain(file)


def _mentions(file: Path, wanted: str) -> bool:
    with suppress(BadInput):
        text = read_text(file, file.name).casefold()
        return "event" in text and re.search(rf"(?<![\w-]){re.escape(wanted)}(?![\w-])", text) is not None
    return False


def _event_names(chain: Chain) -> Iterator[str]:
    waits = (step.wait for step in chain.steps.values())
    triggers = (job.trigger for job in chain.spec.jobs.values())
    yield from (each.event for each in (*waits, *triggers) if each and each.event)
    for child in set(chain.children.values()):
        yield from _event_names(child)
