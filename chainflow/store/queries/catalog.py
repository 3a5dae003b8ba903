"""Mirror chains and programs into the tables that the views read."""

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

_FLAW = "flaw in "


class LastGoodDefinition(NamedTuple):
    file: str
    digest: str


def fingerprint(tx: Connection) -> str | None:
    """Of the files as they were when the catalog was last brought up to date."""
    found: str | None = tx.scalar(select(marks.c.value).where(marks.c.name == "catalog"))
    return found


def set_fingerprint(tx: Connection, value: str) -> None:
    tx.execute(delete(marks).where(marks.c.name == "catalog"))
    tx.execute(insert(marks), {"name": "catalog", "value": value})


def reported_errors(tx: Connection) -> dict[str, str]:
    """What a scheduler has already reported as wrong, by file."""
    rows = tx.execute(select(marks).where(marks.c.name.startswith(_FLAW)))
    return {name.removeprefix(_FLAW): value for name, value in rows}


def set_reported_errors(tx: Connection, by_file: Mapping[str, str]) -> None:
    tx.execute(delete(marks).where(marks.c.name.startswith(_FLAW)))
    if by_file:
        tx.execute(insert(marks), [{"name": _FLAW + file, "value": flaw} for file, flaw in by_file.items()])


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
    """The file of each chain, by name."""
    return {row.name: row.file for row in tx.execute(select(chains.c.name, chains.c.file))}


def put_chain(tx: Connection, chain: "Chain", verdict: Verdict, problem: str | None) -> None:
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
        _work(name, step)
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
    """Its steps, rules and jobs stay as they last were, so that they do not vanish with a typo."""
    values = {"file": file, "verdict": Verdict.INVALID, "problem": problem}
    if not tx.execute(update(chains).where(chains.c.name == name).values(values)).rowcount:
        tx.execute(insert(chains), values | {"name": name, "enabled": True})


def drop_chain(tx: Connection, name: str) -> None:
    tx.execute(delete(chains).where(chains.c.name == name))


def put_programs(tx: Connection, defined: Mapping[str, "Program"]) -> None:
    tx.execute(delete(programs))
    if rows := [_work(name, program) | {"enabled": program.enabled} for name, program in defined.items()]:
        tx.execute(insert(programs), rows)


def _work(name: str, step: "Step") -> dict[str, Any]:
    timeout = step.timeout.total_seconds() if step.timeout else None
    return {
        "name": name,
        "kind": step.kind,
        "action": step.action,
        "timeout": timeout,
        "comments": step.description,
    }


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
