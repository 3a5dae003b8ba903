"""The catalog is a copy of the chains and programs for the views to read, with what operators enabled or disabled."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from chainflow.protocols.states import Verdict
from chainflow.store.schema.catalog import (
    chain_rules,
    chain_steps,
    chains,
    last_good,
    marks,
    programs,
    switches,
)

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain
    from chainflow.definitions.steps import Program, Step

OverrideKind = Literal["chain", "job", "program"]

_THIS_OVERRIDE = switches.c.kind == bindparam("of_kind"), switches.c.name == bindparam("of_name")
_OVERRIDE = select(switches.c.enabled).where(*_THIS_OVERRIDE)
_ERROR_MARK = "flaw in "


class LastGoodDefinition(NamedTuple):
    """This points to the last valid definition of a chain, which is used while its file is broken."""

    file: str
    digest: str


def fingerprint(tx: Connection) -> str | None:
    """Return the fingerprint that the files had when the catalog was last brought up to date."""
    found: str | None = tx.scalar(select(marks.c.value).where(marks.c.name == "catalog"))
    return found


def set_fingerprint(tx: Connection, value: str) -> None:
    tx.execute(delete(marks).where(marks.c.name == "catalog"))
    tx.execute(insert(marks), {"name": "catalog", "value": value})


def reported_errors(tx: Connection) -> dict[str, str]:
    """Return a hash of the error that a scheduler has already reported, for each broken file."""
    rows = tx.execute(select(marks).where(marks.c.name.startswith(_ERROR_MARK)))
    return {name.removeprefix(_ERROR_MARK): value for name, value in rows}


def set_reported_errors(tx: Connection, by_file: Mapping[str, str]) -> None:
    tx.execute(delete(marks).where(marks.c.name.startswith(_ERROR_MARK)))
    if by_file:
        tx.execute(
            insert(marks), [{"name": _ERROR_MARK + file, "value": error} for file, error in by_file.items()]
        )


def last_good_definitions(tx: Connection) -> dict[str, LastGoodDefinition]:
    return {row.chain_name: LastGoodDefinition(row.file, row.digest) for row in tx.execute(select(last_good))}


def set_last_good_definitions(tx: Connection, by_chain: Mapping[str, LastGoodDefinition]) -> None:
    tx.execute(delete(last_good))
    if by_chain:
        tx.execute(insert(last_good), [{"chain_name": n, **good._asdict()} for n, good in by_chain.items()])


def file_of(tx: Connection, name: str) -> str | None:
    found: str | None = tx.scalar(select(chains.c.file).where(chains.c.name == name))
    return found


def chain_files(tx: Connection) -> dict[str, str]:
    """Return the file of each chain, by its name."""
    return {row.name: row.file for row in tx.execute(select(chains.c.name, chains.c.file))}


def put_chain(tx: Connection, chain: "Chain", verdict: Verdict, problem: str | None) -> None:
    """Add or replace a chain with its steps and rules, unless it is unchanged."""
    this = chains.c.name == chain.name
    stored = tx.execute(select(chains.c.digest, chains.c.verdict, chains.c.problem).where(this)).first()
    if stored and tuple(stored) == (chain.digest, verdict, problem):
        return
    drop_chain(tx, chain.name)
    tx.execute(
        insert(chains).values(
            name=chain.name,
            file=chain.file,
            digest=chain.digest,
            enabled=chain.spec.enabled,
            verdict=verdict,
            problem=problem,
            evaluation_interval=interval.total_seconds()
            if (interval := chain.spec.evaluation_interval)
            else None,
            comments=chain.spec.description,
        )
    )
    steps = [
        _step_columns(name, step)
        | {"chain_name": chain.name, "position": position, "program": step.program, "retries": step.retries}
        | {"skip": step.skip, "pause": step.pause, "pause_before": step.pause_before}
        | {"restart_on_recovery": step.recovers}
        for position, (name, step) in enumerate(chain.steps.items(), 1)
    ]
    tx.execute(insert(chain_steps), steps)
    rules = [
        {"chain_name": chain.name, "position": position, "line": rule.line, "comments": rule.comment}
        | {"condition": rule.condition_text, "action": rule.action_text}
        for position, rule in enumerate(chain.rule_set.rules, 1)
    ]
    if rules:
        tx.execute(insert(chain_rules), rules)


def put_invalid_chain(tx: Connection, name: str, file: str, problem: str) -> None:
    """Mark a chain as invalid. Its steps, rules and jobs stay, so that they do not vanish with a typo."""
    values = {"file": file, "verdict": Verdict.INVALID, "problem": problem}
    if not tx.execute(update(chains).where(chains.c.name == name).values(values)).rowcount:
        tx.execute(insert(chains), values | {"name": name, "enabled": True})


def drop_chain(tx: Connection, name: str) -> None:
    tx.execute(delete(chains).where(chains.c.name == name))


def put_programs(tx: Connection, defined: Mapping[str, "Program"]) -> None:
    tx.execute(delete(programs))
    if rows := [
        _step_columns(name, program) | {"enabled": program.enabled} for name, program in defined.items()
    ]:
        tx.execute(insert(programs), rows)


def _step_columns(name: str, step: "Step") -> dict[str, Any]:
    timeout = step.timeout.total_seconds() if step.timeout else None
    return {
        "name": name,
        "kind": step.kind,
        "action": step.action,
        "timeout": timeout,
        "comments": step.description,
    }


def is_enabled(tx: Connection, kind: OverrideKind, name: str, *, default: bool) -> bool:
    """Return what an operator has set with `enable` or `disable`, or else `default`."""
    override: bool | None = tx.scalar(_OVERRIDE, {"of_kind": kind, "of_name": name})
    return default if override is None else override


def overrides(tx: Connection, kind: OverrideKind) -> dict[str, bool]:
    """Return what operators have enabled or disabled of this kind, by name."""
    return {row.name: row.enabled for row in tx.execute(select(switches).where(switches.c.kind == kind))}


def set_override(tx: Connection, kind: OverrideKind, name: str, enabled: bool | None) -> None:
    """Enable or disable something whatever its file says. None removes the override."""
    tx.execute(delete(switches).where(*_THIS_OVERRIDE), {"of_kind": kind, "of_name": name})
    if enabled is not None:
        tx.execute(insert(switches), {"kind": kind, "name": name, "enabled": enabled})
