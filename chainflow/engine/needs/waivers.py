"""A waiver lets one instance go without a need.

It is kept as text: `CHAIN:DATE`, or `CHAIN:` for every date. One that a correction carries over has the parameters too.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime

from chainflow.definitions.chain import Chain
from chainflow.needs.instances import InstanceRef
from chainflow.protocols.errors import BadInput, Refused, listing, suggest
from chainflow.protocols.formats import read_date
from chainflow.protocols.records import LogEntry, RunRecord
from chainflow.protocols.wording import (
    Control,
    add,
)


def read_waivers(
    texts: Sequence[str],
    reason: str | None,
    chains: Collection[str],
    needed: Collection[InstanceRef],
    find_chain: Callable[[str], Chain] | None,
) -> list[str]:
    """Check what an operator typed against the instances that a run needs. Raises BadInput or Refused."""
    waivers = [_read_waiver(text.strip(), chains, needed) for text in texts]
    for name in (waiver.rpartition(":")[0] for waiver in waivers):
        if find_chain and holds_approval(name, find_chain):
            raise Refused(
                f"{name} holds an approval, so the need of it cannot be waived. Only people can pass it."
            )
    if waivers and not (reason and reason.strip()):
        raise BadInput(f"a waiver goes into the audit trail, so say why: {add(Control.REASON('TEXT'))}")
    return list(dict.fromkeys(waivers))


def holds_approval(name: str, find_chain: Callable[[str], Chain]) -> bool:
    try:
        return bool(find_chain(name).approvals)
    except BadInput:  # The chain may be gone, which is a reason to go without it.
        return False


def is_waived(waivers: Collection[str], needed: InstanceRef) -> bool:
    covering = [
        text.casefold() for text in (f"{needed.chain}:", f"{needed.chain}:{needed.date}", waiver_of(needed))
    ]
    return any(waiver.casefold() in covering for waiver in waivers)


def waiver_of(needed: InstanceRef) -> str:
    """Return the waiver of this one instance."""
    return " ".join([f"{needed.chain}:{needed.date}", *(f"{name}={text}" for name, text in needed.params)])


def audit_entries(
    run: RunRecord, waivers: Sequence[str], user: str, reason: str | None, now: datetime
) -> list[LogEntry]:
    return [
        run.entry(now, "WAIVE", user_name=user, info=f"{each.removesuffix(':')}; {reason}")
        for each in waivers
    ]


def _read_waiver(text: str, chains: Collection[str], needed: Collection[InstanceRef]) -> str:
    known = {name.casefold(): name for name in chains}
    name, _, day = (text, "", "") if text.casefold() in known or ":" not in text else text.rpartition(":")
    if (chain := known.get(name.casefold())) is None:
        raise BadInput(
            f"{Control.WAIVE}: this run has no need of '{name}'. {suggest(name, chains, 'chains that it needs')}"
        )
    if not day:
        return f"{chain}:"
    try:
        wanted = read_date(day)
    except ValueError as error:
        raise BadInput(f"{Control.WAIVE}: {error}") from None
    dates = sorted({each.date for each in needed if each.chain.casefold() == chain.casefold()})
    if wanted not in dates:
        actual = f"It needs {listing(list(map(str, dates)))}." if dates else "It needs none of its dates."
        raise BadInput(f"{Control.WAIVE}: this run does not need {chain} {wanted}. {actual}")
    return f"{chain}:{wanted}"
