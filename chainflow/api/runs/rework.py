"""What a restart would leave out that its owner may not expect."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from chainflow import templates
from chainflow.connections.secrets import revealer_for
from chainflow.engine.launch.open import PreparedRun
from chainflow.protocols.errors import listing
from chainflow.protocols.records import StepRecord
from chainflow.protocols.secrets import MissingSecret
from chainflow.protocols.states import StepState
from chainflow.workspace.globs import matching_paths


def files_left_out(prepared: PreparedRun, root: Path) -> Iterator[str]:
    """A step that resumes keeps its list of files, and the results of those that it has finished."""
    chain, earlier = prepared.request.chain, prepared.previous
    for step, entry in prepared.plan.steps.items():
        partition = chain.steps[step].partition
        if not (earlier and entry.resumes and partition and partition.files):
            continue
        name = prepared.plan.records[step].name
        parts, before = [s for s in earlier.steps if s.part_of == name], earlier.chain.steps[name].partition
        if not (parts and before and before.method == partition.method):
            continue  # It is planned anew.
        try:
            pattern = templates.render(
                partition.files, {**prepared.params, "planned": prepared.request.planned}
            )
        except templates.RenderError:
            continue  # It needs what only a live run knows.
        chunk = chain.steps[step].chunk
        inserts = chunk and chunk.write.table and not chunk.write.upsert_on
        caveat = (
            " (which inserts the rows loaded so far a second time, unless you delete them)" if inserts else ""
        )
        if files := _new_or_changed(root, pattern, parts):
            yield (
                f"{step} keeps its earlier parts, and so leaves out what has come or changed since:"
                f" {listing(files)}. To redo every part from today's files, add --again{caveat}"
            )


def _new_or_changed(root: Path, pattern: str, parts: Sequence[StepRecord]) -> list[str]:
    revealer = revealer_for(root)
    try:
        done_at = {
            revealer.reveal(p.part_value): p.ended_at if p.state is StepState.SUCCEEDED else None
            for p in parts
        }
    except MissingSecret:
        return []  # A part that needs the secret will say so.
    return [
        revealer.revealed.mask(file)
        for file in matching_paths(pattern, root)
        if file not in done_at or _has_changed(root / file, done_at[file])
    ]


def _has_changed(file: Path, since: datetime | None) -> bool:
    try:
        return since is not None and file.stat().st_mtime > since.timestamp()
    except OSError:
        return False
