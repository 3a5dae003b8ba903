"""The catalog is a copy of the chains and programs for the views to read, with what operators enabled or disabled."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, bindparam, delete, insert, select, update

from chainflow.protocols.records import Attribution
from chainflow.protocols.states import Verdict
from chainflow.store.queries import definitions
from chainflow.store.schema.catalog import (
    chain_rules,
    chain_steps,
    chains,
    jobs,
    last_good,
    marks,
    programs,
    switches,
)

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain
    from chainflow.definitions.steps import Program, Step

OverrideKind = Literal["chain", "job", "program"]

_OVERRIDE = select(switches.c.enabled).filter_by(kind=bindparam("of_kind"), name=bindparam("of_name"))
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
    _replace_rows(tx, marks, [{"name": "catalog", "value": value}], marks.c.name == "catalog")


def reported_errors(tx: Connection) -> dict[str, str]:
    """Return a hash of the error that a scheduler has already reported, for each broken file."""
    rows = tx.execute(select(marks).where(marks.c.name.startswith(_ERROR_MARK)))
    return {name.removeprefix(_ERROR_MARK): value for name, value in rows}


def set_reported_errors(tx: Connection, by_file: Mapping[str, str]) -> None:
    rows = [{"name": _ERROR_MARK + file, "value": error} for file, error in by_file.items()]
    _replace_rows(tx, marks, rows, marks.c.name.startswith(_ERROR_MARK))


def last_good_definitions(tx: Connection) -> dict[str, LastGoodDefinition]:
    return {row.chain_name: LastGoodDefinition(row.file, row.digest) for row in tx.execute(select(last_good))}


def set_last_good_definitions(tx: Connection, by_chain: Mapping[str, LastGoodDefinition]) -> None:
    _replace_rows(tx, last_good, [{"chain_name": name, **good._asdict()} for name, good in by_chain.items()])


def file_of(tx: Connection, name: str) -> str | None:
    found: str | None = tx.scalar(select(chains.c.file).where(chains.c.name == name))
    return found


def chain_files(tx: Connection) -> dict[str, str]:
    """Return the file of each chain, by its name."""
    return {row.name: row.file for row in tx.execute(select(chains.c.name, chains.c.file))}


def chains_with_verdicts(tx: Connection, verdicts: Collection[Verdict]) -> list[str]:
    return list(tx.scalars(select(chains.c.name).where(chains.c.verdict.in_(verdicts))))


def attributions(
    tx: Connection, name: str | None = None, *, only_valid: bool = False
) -> dict[str, Attribution]:
    """Return the owner, the tags and the profile of each chain, or of one, by its name."""
    query = select(chains.c.name, chains.c.owner, chains.c.tags, chains.c.profile)
    if only_valid:
        query = query.where(chains.c.verdict != Verdict.INVALID)
    rows = tx.execute(query if name is None else query.where(chains.c.name == name))
    return {
        name: Attribution(owner, tags.split(",") if tags else (), profile)
        for name, owner, tags, profile in rows
    }


def chains_of_jobs(tx: Connection) -> dict[str, str]:
    return dict(tx.execute(select(jobs.c.name, jobs.c.chain_name)).all())


def nesting_steps(tx: Connection) -> dict[str, set[str]]:
    """Return the names of the `chain` steps, by their chain."""
    query = select(chain_steps.c.chain_name, chain_steps.c.name).where(chain_steps.c.kind == "chain")
    found: dict[str, set[str]] = {}
    for chain, step in tx.execute(query):
        found.setdefault(chain, set()).add(step)
    return found


def put_chain(tx: Connection, chain: "Chain", verdict: Verdict, problem: str | None) -> None:
    """Add or replace a chain with its steps and rules, unless it is unchanged. A stall on purpose is no problem."""
    if chain.spec.on_stall == "wait" and verdict in (Verdict.STALLS, Verdict.STALLS_IF_STOPPED):
        problem = None
    this = chains.c.name == chain.name
    stored = tx.execute(select(chains.c.digest, chains.c.verdict, chains.c.problem).where(this)).first()
    if stored and tuple(stored) == (chain.digest, verdict, problem):
        return
    drop_chain(tx, chain.name)
    if chain.spec.needs:  # Another chain's run may make it stale, and must then know whom to tell.
        definitions.pin(tx, chain)
    interval = chain.spec.evaluation_interval
    tx.execute(
        insert(chains).values(
            name=chain.name,
            file=chain.file,
            digest=chain.digest,
            enabled=chain.spec.enabled,
            verdict=verdict,
            problem=problem,
            evaluation_interval=interval.total_seconds() if interval else None,
            comments=chain.spec.description,
            **_attribution_columns(chain.attribution),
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


def put_invalid_chain(tx: Connection, name: str, file: str, problem: str, about: Attribution | None) -> None:
    """Mark a chain as invalid. Its steps, rules and jobs stay, so that they do not vanish with a typo."""
    values = {"file": file, "verdict": Verdict.INVALID, "problem": problem}
    if about:
        values |= _attribution_columns(about)
    if not tx.execute(update(chains).where(chains.c.name == name).values(values)).rowcount:
        tx.execute(insert(chains), values | {"name": name, "enabled": True})


def drop_chain(tx: Connection, name: str) -> None:
    tx.execute(delete(chains).where(chains.c.name == name))


def put_programs(tx: Connection, defined: Mapping[str, "Program"]) -> None:
    rows = [
        _step_columns(name, program, does_work=program.has_kind) | {"enabled": program.enabled}
        for name, program in defined.items()
    ]
    _replace_rows(tx, programs, rows)


def is_enabled(tx: Connection, kind: OverrideKind, name: str, *, default: bool) -> bool:
    """Return what an operator has set with `enable` or `disable`, or else `default`."""
    override: bool | None = tx.scalar(_OVERRIDE, {"of_kind": kind, "of_name": name})
    return default if override is None else override


def overrides(tx: Connection, kind: OverrideKind) -> dict[str, bool]:
    """Return what operators have enabled or disabled of this kind, by name."""
    return {row.name: row.enabled for row in tx.execute(select(switches).where(switches.c.kind == kind))}


def set_override(tx: Connection, kind: OverrideKind, name: str, enabled: bool | None) -> None:
    """Enable or disable something whatever its file says. None removes the override."""
    rows = [] if enabled is None else [{"kind": kind, "name": name, "enabled": enabled}]
    _replace_rows(tx, switches, rows, switches.c.kind == kind, switches.c.name == name)


def _attribution_columns(about: Attribution) -> dict[str, Any]:
    return {"owner": about.owner, "tags": ",".join(about.tags) or None, "profile": about.profile}


def _step_columns(name: str, step: "Step", *, does_work: bool = True) -> dict[str, Any]:
    return {
        "name": name,
        "kind": step.kind if does_work else "shared",
        "action": step.action if does_work else "",
        "timeout": step.timeout.total_seconds() if step.timeout else None,
        "comments": step.description,
    }


def _replace_rows(tx: Connection, table: Table, rows: list[Any], *where: ColumnElement[bool]) -> None:
    tx.execute(delete(table).where(*where))
    if rows:
        tx.execute(insert(table), rows)
