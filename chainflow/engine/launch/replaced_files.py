"""Warn when a restart keeps the result of a file wait, although other files are there now."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from chainflow import templates
from chainflow.connections.file_servers.base import FileServer, FileServerError
from chainflow.connections.file_servers.lookup import fetch, matching_files
from chainflow.connections.secrets import revealer_for
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.open import PreparedRun
from chainflow.engine.launch.remote_files import BriefLooks
from chainflow.engine.restart.plan import Disposition, RestartPlan
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.file_urls import FileUrl, read_file_url
from chainflow.protocols.records import StepRecord
from chainflow.protocols.secrets import MissingSecret
from chainflow.protocols.wording import (
    Control,
    run_action,
)
from chainflow.workspace.globs import matching_paths

# File systems round their times, and a share has a clock of its own.
_CLOCK_MARGIN = timedelta(minutes=5)
# A larger file on a server is judged by its time, and not fetched.
_MOST_BYTES_FETCHED = 16 * 2**20


def replaced_files(prepared: PreparedRun, root: Path, looks: BriefLooks) -> Iterator[str]:
    """Yield a warning for each kept wait whose files have changed. It may have to hash them."""
    if prepared.previous is None:
        return
    chain, run_id = prepared.request.chain, prepared.previous.run_id
    revealer = revealer_for(root)
    for path, output, record in _kept_waits(chain, prepared.plan):
        try:
            seen = {revealer.reveal(file["path"]): file for file in output.get("files", ())}
        except MissingSecret:
            continue  # A step that needs the file will say so.
        pattern, min_size = _pattern_now(prepared, path)
        try:
            if url := read_file_url(next(iter(seen), "")):
                others = looks.take(url, partial(_others_on_server, url, seen, pattern, min_size, record))
            else:
                others = [
                    name for name, file in seen.items() if _differs(root / name, file, record.started_at)
                ]
                others += [name for name in _matches_now(pattern, min_size, root) if name not in seen]
        except (BadInput, FileServerError) as error:
            yield revealer.revealed.mask(
                f"{path} is kept, and whether its files have changed is not known: {error}"
            )
            continue
        if others:
            names = revealer.revealed.mask(listing(others))
            # With --again it holds whether this run fails or succeeds.
            redo = run_action("restart", run_id, Control.FROM_STEP(path), Control.AGAIN())
            yield (
                f"{path} is kept, but {names} changed or came after that wait had ended, so steps"
                f" that are kept have used the old files. To redo the wait and all after it: {redo}"
            )


def _kept_waits(chain: Chain, plan: RestartPlan, path: str = "") -> Iterator[tuple[str, Any, StepRecord]]:
    for step, planned in plan.steps.items():
        if planned.disposition is Disposition.KEPT:
            old = plan.records[step]
            for inner, output in _waits_in(chain, step, old.output):
                yield path + inner, output, old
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


def _pattern_now(prepared: PreparedRun, path: str) -> tuple[str, int]:
    """Return a wait's pattern and least size today. Only a live run can render the pattern of a nested one."""
    step = prepared.request.chain.steps.get(path)
    if step and step.wait and step.wait.file:
        with suppress(templates.RenderError, ValueError):
            values = {**prepared.params, "planned": prepared.request.planned}
            return templates.render(step.wait.file, values), step.wait.min_size
    return "", 0


def _matches_now(pattern: str, min_size: int, root: Path) -> list[str]:
    with suppress(OSError, ValueError):
        files = ((name, root / name) for name in matching_paths(pattern, root))
        return [name for name, file in files if file.is_file() and file.stat().st_size >= min_size]
    return []


def _others_on_server(
    url: FileUrl, seen: Mapping[str, Any], pattern: str, min_size: int, wait: StepRecord, server: FileServer
) -> list[str]:
    """List the files that differ from those that the wait saw, and then those that it would take besides."""
    top, others = f"{url.server}/", []
    for name, before in seen.items():
        if (now := server.stat(name.removeprefix(top))) is None:
            continue
        if now.size > _MOST_BYTES_FETCHED:
            is_newer = wait.ended_at is not None and now.modified_ns // 10**9 > wait.ended_at.timestamp()
            is_same = now.size == before["size"] and not is_newer
        else:
            is_same = now.size == before["size"] and fetch(server, now) == before["sha256"]
        others += [] if is_same else [name]
    matches = matching_files(server, pattern.removeprefix(top)) if pattern.startswith(top) else []
    return others + [
        top + file.path for file in matches if file.size >= min_size and top + file.path not in seen
    ]
