"""What operators have enabled and disabled, which overrides the files."""

from typing import Literal

from sqlalchemy import Connection, bindparam, delete, insert, select

from chainflow.store.schema.catalog import switches

OverrideKind = Literal["chain", "job", "program"]

_THIS = switches.c.kind == bindparam("of_kind"), switches.c.name == bindparam("of_name")
_SAID = select(switches.c.enabled).where(*_THIS)


def is_enabled(tx: Connection, kind: OverrideKind, name: str, *, default: bool) -> bool:
    said: bool | None = tx.scalar(_SAID, {"of_kind": kind, "of_name": name})
    return default if said is None else said


def overrides(tx: Connection, kind: OverrideKind) -> dict[str, bool]:
    return {row.name: row.enabled for row in tx.execute(select(switches).where(switches.c.kind == kind))}


def set_override(tx: Connection, kind: OverrideKind, name: str, enabled: bool | None) -> None:
    """None leaves it to the file again."""
    tx.execute(delete(switches).where(*_THIS), {"of_kind": kind, "of_name": name})
    if enabled is not None:
        tx.execute(insert(switches), {"kind": kind, "name": name, "enabled": enabled})
