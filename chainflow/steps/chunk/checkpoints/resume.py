"""Find the checkpoint that an attempt goes on from, and refuse one that was made for other work."""

from dataclasses import replace

from chainflow.protocols.secrets import Secrets
from chainflow.steps.chunk import ChunkWork
from chainflow.steps.chunk.checkpoints.fingerprint import (
    TARGET_DATABASE,
    Fingerprint,
    WorkChange,
    find_changes,
    fingerprint,
    part_fingerprint,
)
from chainflow.steps.chunk.checkpoints.repository import Checkpoint, CheckpointRepository
from chainflow.steps.chunk.errors import CannotResume
from chainflow.steps.chunk.items import InputChunk
from chainflow.steps.chunk.notes import CHECKPOINT_NOTE, FILE_KINDS, WORK_NOTE
from chainflow.steps.context import StepContext


def claim_checkpoint(work: ChunkWork, context: StepContext, checkpoints: CheckpointRepository) -> Checkpoint:
    """Return the checkpoint to go on from, which no earlier attempt can move any more. Raises CannotResume."""
    source, target, task = work.source, work.target, context._task
    route = f"{'sql' if source.kind == 'table' else source.kind} to {target.kind}"
    route += f" {target.subject}" if target.kind == "table" else ""
    current, to_store = (
        _current_fingerprint(work, context, None),
        _current_fingerprint(work, context, task.secrets),
    )
    note = context.step_context.get(WORK_NOTE, {})
    checkpoints.session.close()
    checkpoints.create_tables()
    if CHECKPOINT_NOTE in context.step_context and not checkpoints.has_row():
        _check_can_do_without_checkpoint(work, context)
    found = checkpoints.take_over()
    # Early checkpoints have no fingerprint. A restart works it out from the definition that made them.
    if found and (
        changed := _relevant_changes(replace(found, work=found.work or note.get("work")), route, current)
    ):
        what = "; ".join(
            str(change._replace(now=to_store.get(change.aspect, [change.now])[0])) for change in changed
        )
        is_draft = found.route.endswith((" to csv", " to jsonl"))
        is_harmless = target.upsert_on and all(change.keeps_the_rows for change in changed)
        if found.write and not (is_draft or is_harmless):
            raise CannotResume(f"the checkpoint was made for other work: {what}. Change that back.")
        print(f"beginning from the top, because {what}")
        checkpoints.reset()
        found = None
    if found:
        print(f"resuming after item {found.read:,}")
    # Only for a plain insert does the checkpoint tell of every row that was written.
    is_exact = target.kind == "table" and not target.upsert_on
    has_written = bool(found and found.write) or (not is_exact and note.get("has_written", False))
    notes = {
        CHECKPOINT_NOTE: {"connection": target.connection},
        WORK_NOTE: note | {"work": to_store, "has_written": has_written},
    }
    if any(context.step_context.get(key) != value for key, value in notes.items()):
        context.step_context.update(notes)
        context.save()
    return replace(found or Checkpoint(route), work=to_store)


def note_writing(work: ChunkWork, context: StepContext, chunk: InputChunk) -> None:
    """Tell the store before the first row is written, because its counters lag behind after a kill."""
    if not (note := context.step_context[WORK_NOTE])["has_written"]:
        note["has_written"] = True
        if work.source.kind in FILE_KINDS:
            # With these, a restart can tell another file from one that has moved.
            note["first_lines"] = {key: chunk.position[key] for key in ("lines", "digest")}
        context.save()


def withdraw_note_if_unwritten(
    context: StepContext, checkpoints: CheckpointRepository, had_written: bool
) -> None:
    """Take `note_writing` back as the attempt ends, if no commit of rows was ever sent."""
    context.step_context[WORK_NOTE]["has_written"] = had_written or checkpoints.may_have_committed_rows


def _current_fingerprint(work: ChunkWork, context: StepContext, secrets: Secrets | None) -> Fingerprint:
    task = context._task
    whole = fingerprint(work.source, work.target, task.params, task.connections, task.root, secrets)
    return whole | part_fingerprint(task.partition, secrets)


def _relevant_changes(found: Checkpoint, route: str, current: Fingerprint) -> list[WorkChange]:
    # The checkpoint was found in the target's database, and an unfinished one checks the files as it resumes.
    changed = [
        change
        for change in find_changes(found.work or {}, current)
        if change.aspect != TARGET_DATABASE and (found.is_final or not change.may_be_a_move)
    ]
    if not changed and found.route != route:
        return [WorkChange("the load", f"from {found.route}", f"from {route}")]
    return changed


def _check_can_do_without_checkpoint(work: ChunkWork, context: StepContext) -> None:
    target, before = work.target, context.step_context[CHECKPOINT_NOTE]["connection"]
    if not context.step_context.get(WORK_NOTE, {}).get("has_written", True):
        return
    if before is None and target.connection is None:
        raise CannotResume(
            "the checkpoint was kept in a .chainflow/chunks.db that is not here. Restart where that file is;"
            " to move between hosts, give 'write' a 'connection' to keep checkpoints in."
        )
    if target.kind == "python" or (target.kind == "table" and not target.upsert_on):
        was, now = (
            f"connection '{name}'" if name else ".chainflow/chunks.db" for name in (before, target.connection)
        )
        raise CannotResume(
            f"an earlier attempt wrote rows and kept its checkpoint in {was}, but {now} does not have that"
            " checkpoint. Point 'write' at the database that has it."
        )
