"""Refuse a restart that could not write each row once, and warn of a run that is asked to insert rows again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.chunk import Chunk
from chainflow.definitions.params import written
from chainflow.engine.launch import edits
from chainflow.engine.launch.chunk_history import BoundChain, PastRun, past_runs
from chainflow.engine.restart.overrides import divide, nested_share
from chainflow.engine.restart.plan import PreviousRun, RestartPlan
from chainflow.engine.state.partitions import has_left_output, starting_over_advice
from chainflow.protocols.errors import counted, listing
from chainflow.protocols.masked import Masked
from chainflow.protocols.records import InstanceRecord, RestartOverrides
from chainflow.protocols.states import StepState
from chainflow.protocols.wording import (
    Control,
    add,
)
from chainflow.steps.chunk.checkpoints.fingerprint import Fingerprint, database_in, find_changes, writers_in
from chainflow.steps.chunk.notes import WORK_NOTE, WRITER
from chainflow.store.queries import definitions

# What a `sql` writer changes is not known, so it stands among the tables under this name.
_STATEMENT = "the target of "


class Review(NamedTuple):
    """The plan as it must be carried out, with the reasons to refuse it and to warn of it."""

    plan: RestartPlan
    refusals: list[str]
    warnings: list[str]


class _Load(NamedTuple):
    """The rows that one step wrote to tables, from its start through all the runs that resumed it."""

    path: str
    generation: str
    # The fingerprint of the writer for each table.
    tables: dict[str, Fingerprint]
    # None if the counters may lag.
    rows: int | None
    # The path with no part named, in lower case.
    step_path: str

    def shared_with(self, writers: Sequence[Fingerprint], step_path: str) -> list[str]:
        """Return the tables that a step with these writers may write too."""

        def is_shared(old: Fingerprint, now: Fingerprint) -> bool:
            # A statement that was edited, or has taken the place of a table, is likely to write where that did.
            is_sql = any(each.get(WRITER, [""])[0].startswith("sql ") for each in (old, now))
            return _is_same_table(database_in(old) if is_sql and step_path == self.step_path else old, now)

        return [name for name, old in self.tables.items() if any(is_shared(old, now) for now in writers)]


def review(
    tx: Connection,
    today: BoundChain,
    instance: InstanceRecord | None,
    previous: PreviousRun | None,
    plan: RestartPlan,
    overrides: RestartOverrides,
) -> Review:
    """Check a plan against what the instance has written. It also adds missing work notes to `previous`'s records."""
    if instance is None or not _has_chunks_or_parts(today.chain, previous.chain if previous else None):
        return Review(plan, [], [])
    history = past_runs(tx, instance.id, today.workspace)
    last = next((past for past in history if previous and past.record.id == previous.run_id), None)
    if previous and last:
        for record, with_note in zip(previous.steps, last.steps, strict=True):
            record.context = with_note.context
    reviewer = _Reviewer(
        tx,
        history,
        _loads(history),
        todays_paths=set(_chunk_paths(today.chain)),
        earlier_paths=set(_chunk_paths(previous.chain)) if previous else None,
        generation=instance.generation,
        # A nested run is restarted by way of the outermost one.
        run="RUN" if instance.parent_id or not previous else previous.run_id,
    )
    return Review(reviewer.review(today, last, plan, overrides), reviewer.refusals, reviewer.warnings)


def again_caveat(tx: Connection, today: BoundChain, instance: InstanceRecord) -> str:
    """Return what to add to a hint at --again, if that would insert rows a second time."""
    if not _has_chunks_or_parts(today.chain):
        return ""
    inserting = set(_chunk_paths(today.chain, only_inserts=True))
    loads = _loads(past_runs(tx, instance.id, today.workspace))
    tables = sorted({table for load in loads if load.step_path in inserting for table in load.tables})
    if any(table.startswith(_STATEMENT) for table in tables):
        return " (which writes each item a second time, unless you undo what was written)"
    return (
        f" (which inserts the rows of {listing(tables)} a second time, unless you delete them)"
        if tables
        else ""
    )


@dataclass
class _Reviewer:
    """Walks a plan and those nested in it, collecting refusals and warnings."""

    tx: Connection
    history: list[PastRun]
    loads: list[_Load]
    todays_paths: set[str]
    # None unless this is a restart.
    earlier_paths: set[str] | None
    generation: str
    run: int | str
    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def review(
        self,
        today: BoundChain,
        past: PastRun | None,
        plan: RestartPlan,
        overrides: RestartOverrides,
        path: str = "",
        anew: str = "",
    ) -> RestartPlan:
        """Review one chain. `past` is the run that it resumes; `anew` says why it begins from nothing all the same."""
        if past and path and not anew:
            anew = _other_identity(today, past, path)
        before = definitions.pinned(self.tx, past.record.digest) if past else today.chain
        own, inside = divide(overrides, today.chain)
        if past and not anew:
            self.refusals += [
                f"{path}{step} may be {old} under a new name, and would repeat the parts of that which have committed."
                f" Change that back. Or undo what they did, and {add(Control.REDO_STEP(path + step))}"
                for step, old in edits.renamed_sql_steps(today.chain, before, past.steps)
                if plan.may_execute(step) and step not in own.redo
            ]
            plan, refused = edits.review(today, plan, before, past.steps)
            self.refusals += [
                f"{path}{step} cannot go on where it left off: {what}. Change that back."
                f" {starting_over_advice(self.run)}"
                for step, what in refused.items()
            ]
        for name, step in today.chain.steps.items():
            entry = plan.steps.get(name)
            begins = anew or (plan.may_execute(name) and not (entry and entry.resumes))
            if begins and step.chunk and step.chunk.adds_again:
                fate = f"is {entry.disposition} and " if entry and not anew else ""
                self._check_inserts(
                    path + name,
                    (today.step_path + name).casefold(),
                    _inserting_writers(step.chunk, today.fingerprint(name)),
                    fate,
                    anew,
                    name in own.redo,
                )
        nested = {}
        for name, inner in plan.nested.items():
            whole = today.chain.chain_step_of(name) or name
            child, entry, why = today.nested(name), plan.steps.get(whole), anew
            old = before.steps.get(plan.records[whole].name) if entry and entry.resumes else None
            is_split = bool(today.chain.steps[whole].partition)
            if old and bool(old.partition) != is_split:
                resumed, why = (
                    None,
                    f"{path}{whole} has {'been given a' if is_split else 'lost its'} partition",
                )
            elif is_split and name == whole:
                nested[name] = inner  # It stands for the parts that have written nothing.
                continue
            elif is_split:
                resumed = (
                    self._nested_run(next(iter(inner.records.values())).run_id) if inner.records else None
                )
            else:
                resumed = self._last_run_of(plan.records[name].epoch) if entry and entry.resumes else None
            if resumed and resumed.record.chain_name != child.chain.name:
                why = (
                    f"{path}{name} ran the chain {resumed.record.chain_name} and now runs {child.chain.name}"
                )
            nested[name] = self.review(
                child, resumed, inner, nested_share(inside, today.chain, name), f"{path}{name}.", why
            )
        return replace(plan, nested=nested)

    def _nested_run(self, run_id: int) -> PastRun | None:
        return next((past for past in self.history if past.record.id == run_id), None)

    def _last_run_of(self, epoch: str | None) -> PastRun | None:
        """Return the last run of a `chain` step, whose epoch is the generation of its runs."""
        return next((past for past in reversed(self.history) if past.record.generation == epoch), None)

    def _check_inserts(
        self, path: str, step_path: str, writers: list[Fingerprint], fate: str, anew: str, is_allowed: bool
    ) -> None:
        """Look for rows that a step which begins from the top would insert again."""
        found = [
            (load, tables)
            for load in self.loads
            if path.casefold() in (load.path.casefold(), load.step_path)
            or load.step_path not in self.todays_paths
            if (tables := load.shared_with(writers, step_path))
        ]
        if not found:
            return
        load, tables = found[-1]
        is_restart = self.earlier_paths is not None and load.generation == self.generation
        is_renamed = load.step_path != step_path and step_path not in (self.earlier_paths or ())
        if is_restart and (anew or is_renamed) and not is_allowed:
            why = anew or f"it may be {load.path} under a new name"
            self.refusals.append(
                f"{path} would insert from the top into {listing(tables)}, which has rows of this instance already:"
                f" {why}. Change that back. Or remove those rows, which would otherwise be there twice,"
                f" and {add(Control.REDO_STEP(path))}"
            )
            return
        rows = counted(load.rows, "row") if load.rows else "rows"
        if inserted := [table for table in tables if not table.startswith(_STATEMENT)]:
            self.warnings.append(
                f"{path} {fate}inserts from the top, so its {rows} from before will be in {listing(inserted)} twice,"
                " unless deleted. 'upsert_on' prevents that."
            )
        if statements := [table.removeprefix(_STATEMENT) for table in tables if table not in inserted]:
            self.warnings.append(
                f"{path} {fate}writes from the top, so {listing(statements)} will run twice for its {rows} from"
                " before. Undo what it did, unless that is harmless."
            )


def _loads(history: Sequence[PastRun]) -> list[_Load]:
    found: dict[tuple[str, str | None], _Load] = {}
    for past in history:
        wholes = {step.name: step for step in past.steps if not step.part_of}
        for record in filter(has_left_output, past.steps):
            work = (record.context or {})[WORK_NOTE]["work"]
            if not (written_to := _tables_in(work)):
                continue
            whole = wholes[record.part_of or record.name]
            is_exact = whole.state in (StepState.SUCCEEDED, StepState.FAILED) and not whole.interrupted
            rows = (whole.counters or {}).get("write") if is_exact else None
            key = (past.path + whole.name, whole.epoch)
            tables = (found[key].tables if key in found else {}) | written_to
            found[key] = _Load(
                key[0], past.generation, tables, rows, (past.step_path + whole.name).casefold()
            )
    return list(found.values())


def _tables_in(work: Fingerprint) -> dict[str, Fingerprint]:
    """Return the writers of a step that wrote to a database, by the names of their tables."""
    if not (writers := writers_in(work)):
        return {"its table": database_in(work)}
    named = ((*writer[WRITER][0].partition(" "), writer) for writer in writers.values())
    return {
        subject if kind == "table" else f"{_STATEMENT}{subject}": writer
        for kind, _, subject, writer in named
        if kind in ("table", "sql")
    }


def _inserting_writers(chunk: Chunk, work: Fingerprint) -> list[Fingerprint]:
    known = writers_in(work)
    return [
        known.get(number, database_in(work))
        for number, each in enumerate(chunk.writers, 1)
        if each.adds_again
    ]


def _is_same_table(before: Fingerprint, now: Fingerprint) -> bool:
    """Tell whether two loads write one table. A connection of the same name counts as the same database."""
    return not any(change.before.casefold() != change.now.casefold() for change in find_changes(before, now))


def _other_identity(today: BoundChain, past: PastRun, path: str) -> str:
    for name, value in today.params.items():
        before = past.record.params.get(name)
        is_other = before not in (None, written(value)) and not isinstance(before, Masked)
        if is_other and today.chain.spec.params[name].identifying:
            return f"the parameter {name} of {path[:-1]} was {before!r} and is now {written(value)!r}"
    return ""


def _has_chunks_or_parts(*chains: Chain | None) -> bool:
    return any(
        any(step.chunk or step.partition for step in chain.steps.values())
        or _has_chunks_or_parts(*chain.children.values())
        for chain in chains
        if chain
    )


def _chunk_paths(chain: Chain, *, only_inserts: bool = False) -> Iterator[str]:
    for name, step in chain.steps.items():
        if step.chunk and (step.chunk.adds_again or not only_inserts):
            yield name.casefold()
    for name, child in chain.children.items():
        yield from (f"{name.casefold()}.{path}" for path in _chunk_paths(child, only_inserts=only_inserts))
