"""Find the checkpoint that an attempt resumes from, and refuse one that was made for other work."""

from dataclasses import replace

from chainflow.protocols.file_urls import is_url
from chainflow.steps.chunk.checkpoints import fingerprint as fingerprints
from chainflow.steps.chunk.checkpoints.fingerprint import TARGET_DATABASE, Fingerprint, WorkChange
from chainflow.steps.chunk.checkpoints.repository import Checkpoint, CheckpointRepository
from chainflow.steps.chunk.errors import CannotResume
from chainflow.steps.chunk.files.output import is_draft_elsewhere
from chainflow.steps.chunk.items import InputChunk
from chainflow.steps.chunk.notes import BETWEEN_WRITERS, CHECKPOINT_NOTE, WORK_NOTE, names_only_files
from chainflow.steps.chunk.options import ChunkOptions
from chainflow.steps.context import StepContext, task_of


def claim_checkpoint(
    work: ChunkOptions, context: StepContext, repository: CheckpointRepository
) -> Checkpoint:
    """Return the checkpoint to resume from, which no earlier attempt can move any more. Raises CannotResume."""
    source, targets, task = work.source, work.targets, task_of(context)
    # A table and a query share their positions, and so their name in a route.
    route = f"{'sql' if source.traits.resumes_by == 'key' else source.kind} to "
    route += BETWEEN_WRITERS.join(
        f"{each.kind} {each.subject}" if each.traits.subject == "table" else each.kind for each in targets
    )
    current, to_store = (
        fingerprints.fingerprint(source, targets, task.params, task.connections, task.root, secrets)
        | fingerprints.part_fingerprint(task.partition, secrets)
        for secrets in (None, task.secrets)
    )
    note = context.step_context.get(WORK_NOTE, {})
    repository.session.close()
    repository.create_tables()
    if CHECKPOINT_NOTE in context.step_context and not repository.has_row():
        _check_can_do_without_checkpoint(work, context)
    found = repository.take_over()
    # Early checkpoints have no fingerprint. A restart works it out from the definition that made them.
    if found and (changed := _relevant_changes(found, found.work or note.get("work") or {}, route, current)):
        masked = (each._replace(now=to_store.get(each.aspect, [each.now])[0]) for each in changed)
        what = "; ".join(map(str, masked))
        is_draft = names_only_files(found.route.partition(" to ")[2])
        is_harmless = all(each.upsert_on for each in targets) and all(each.keeps_the_rows for each in changed)
        if found.write and not (is_draft or is_harmless):
            raise CannotResume(f"the checkpoint was made for other work: {what}. Change that back.")
        print(f"beginning from the top, because {what}")
        repository.reset()
        found = None
    if found and (name := _begun_elsewhere(work, context, found)):
        if not work.is_idempotent:
            raise CannotResume(f"what was written of {name} so far is on another machine. Restart there.")
        print(f"beginning from the top, because what was written of {name} so far is on another machine")
        repository.reset()
        found = None
    if found:
        print(f"resuming after item {found.read:,}")
    # Only for a plain insert does the checkpoint tell of every row that was written.
    is_exact = work.is_transactional and not any(each.upsert_on for each in targets)
    has_written = bool(found and found.write) or (not is_exact and note.get("has_written", False))
    notes = {
        CHECKPOINT_NOTE: {"connection": work.connection},
        WORK_NOTE: note | {"work": to_store, "has_written": has_written},
    }
    if any(context.step_context.get(key) != value for key, value in notes.items()):
        context.step_context.update(notes)
        context.save()
    return replace(found or Checkpoint(route), work=to_store)


def note_writing(work: ChunkOptions, context: StepContext, chunk: InputChunk) -> None:
    """Note in the store that rows are about to be written, because its counters lag behind after a kill."""
    if not (note := context.step_context[WORK_NOTE])["has_written"]:
        note["has_written"] = True
        if work.source.traits.resumes_by == "lines":
            # With these, a restart can tell another file from one that has moved.
            note["first_lines"] = {key: chunk.position[key] for key in ("lines", "digest")}
        context.save()


def withdraw_note(context: StepContext, repository: CheckpointRepository, had_written: bool) -> None:
    """Undo `note_writing` as the attempt ends, if no commit of rows was ever sent."""
    context.step_context[WORK_NOTE]["has_written"] = had_written or repository.may_have_committed_rows


def _relevant_changes(found: Checkpoint, old: Fingerprint, route: str, new: Fingerprint) -> list[WorkChange]:
    # The checkpoint was found in the target's database, and an unfinished one checks the files as it resumes.
    changed = [each for each in fingerprints.find_changes(old, new) if each.aspect != TARGET_DATABASE]
    if not found.is_final:
        changed = [each for each in changed if not each.may_be_a_move]
    if not changed and found.route != route:
        return [WorkChange("the load", f"from {found.route}", f"from {route}")]
    return changed


def _begun_elsewhere(work: ChunkOptions, context: StepContext, found: Checkpoint) -> str | None:
    """Return the URL of a file whose draft is not on this machine, if there is one."""
    positions = zip(work.targets, found.output if work.targets[1:] else [found.output], strict=True)
    return next((target.subject for target, at in positions if is_draft_elsewhere(context, target, at)), None)


def _check_can_do_without_checkpoint(work: ChunkOptions, context: StepContext) -> None:
    before = context.step_context[CHECKPOINT_NOTE]["connection"]
    if not context.step_context.get(WORK_NOTE, {}).get("has_written", True):
        return
    if all(target.traits.is_file and is_url(target.subject) for target in work.targets):
        print("beginning from the top, because the checkpoint is on another machine")
        return
    file = task_of(context).checkpoints
    if before is None and work.connection is None:
        raise CannotResume(
            f"the checkpoint was kept in a {file} that is not here. Restart where that file is;"
            " to move between hosts, give 'write' a 'connection' to keep checkpoints in."
        )
    if not work.is_idempotent:
        was, now = (f"connection '{name}'" if name else file for name in (before, work.connection))
        raise CannotResume(
            f"an earlier attempt wrote rows and kept its checkpoint in {was}, but {now} does not have that"
            " checkpoint. Point 'write' at the database that has it."
        )
