"""Warn when a restart keeps the result of a file wait, although other files are there now."""

import hashlib
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from chainflow import templates
from chainflow.connections.secrets import revealer_for
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.open import PreparedRun
from chainflow.engine.restart.plan import Disposition, RestartPlan
from chainflow.protocols.errors import listing
from chainflow.protocols.secrets import MissingSecret
from chainflow.workspace.globs import matching_paths

# File systems round their times, and a share has a clock of its own.
_CLOCK_MARGIN = timedelta(minutes=5)


def replaced_files(prepared: PreparedRun, root: Path) -> Iterator[str]:
    """Yield a warning for each kept wait whose files have changed. It may have to hash them."""
    if prepared.previous is None:
        return
    chain, run_id = prepared.request.chain, prepared.previous.run_id
    revealer = revealer_for(root)
    for path, output, waited_from in _kept_waits(chain, prepared.plan):
        try:
            seen = {revealer.reveal(file["path"]): file for file in output.get("files", ())}
        except MissingSecret:
            continue  # A step that needs the file will say so.
        changed = [name for name, file in seen.items() if _differs(root / name, file, waited_from)]
        new = [name for name in _matches_now(prepared, path, root) if name not in seen]
        if changed or new:
            names = revealer.revealed.mask(listing(changed + new))
            # With --again it holds whether this run fails or succeeds.
            redo = shlex.join(["chainflow", "restart", str(run_id), "--from", path, "--again"])
            yield (
                f"{path} is kept, but {names} changed or came after that wait had ended, so steps"
                f" that are kept have used the old files. To redo the wait and all after it: {redo}"
            )


def _kept_waits(
    chain: Chain, plan: RestartPlan, path: str = ""
) -> Iterator[tuple[str, Any, datetime | None]]:
    for step, planned in plan.steps.items():
        if planned.disposition is Disposition.KEPT:
            old = plan.records[step]
            for inner, output in _waits_in(chain, step, old.output):
                yield path + inner, output, old.started_at
    for step, nested in plan.nested.items():
        yield from _kept_waits(chain.child(step), nested, f"{path}{step}.")


def _waits_in(chain: Chain, step: str, output: Any) -> Iterator[tuple[str, Any]]:
    """Yield the step itself if it is a file wait, or else the file waits nested in it, each with its output."""
    wait, child = chain.steps[step].wait, chain.children.get(step)
    if not isinstance(output, dict):
        return
    if wait and wait.file:
        yield step, output
    if child:
        is_split = chain.steps[step].partition
        by_run = {f"{step}[{label}]": each for label, each in output.items()} if is_split else {step: output}
        for name, outputs in by_run.items():
            for inner in child.steps if isinstance(outputs, dict) else ():
                yield from (
                    (f"{name}.{path}", each) for path, each in _waits_in(child, inner, outputs.get(inner))
                )


def _differs(file: Path, seen: Mapping[str, Any], waited_from: datetime | None) -> bool:
    """Compare a file with what the wait saw. One that is gone has usually been moved on by a later step."""
    with suppress(OSError):
        now = file.stat()
        if now.st_size != seen["size"]:
            return True
        if waited_from is None or now.st_ctime > (waited_from - _CLOCK_MARGIN).timestamp():
            with file.open("rb") as stream:
                return bool(hashlib.file_digest(stream, "sha256").hexdigest() != seen["sha256"])
    return False


def _matches_now(prepared: PreparedRun, path: str, root: Path) -> list[str]:
    """List the files that a wait would take today. Only a live run can render the pattern of a nested one."""
    step = prepared.request.chain.steps.get(path)
    if not (step and step.wait and step.wait.file):
        return []
    with suppress(templates.RenderError, OSError, ValueError):
        pattern = templates.render(step.wait.file, {**prepared.params, "planned": prepared.request.planned})
        files = ((name, root / name) for name in matching_paths(pattern, root))
        return [name for name, file in files if file.is_file() and file.stat().st_size >= step.wait.min_size]
    return []
