"""Assemble the warnings about a run that is planned or started. None of them is a reason to refuse it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from chainflow import templates
from chainflow.connections.file_servers.base import FileServerError
from chainflow.connections.file_servers.lookup import matching_files
from chainflow.connections.file_servers.servers import FileServers
from chainflow.connections.secrets import revealer_for
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.chunk_history import BoundChain
from chainflow.engine.launch.identity import describe, timestamps_of_now
from chainflow.engine.launch.open import PreparedRun
from chainflow.engine.launch.remote_files import look_briefly
from chainflow.engine.launch.repeated_rows import again_caveat
from chainflow.engine.launch.replaced_files import replaced_files
from chainflow.engine.launch.verdict_cache import CachedVerdict
from chainflow.engine.restart.overrides import divide
from chainflow.engine.restart.plan import Disposition
from chainflow.engine.runtime.ownership import is_driven
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.file_urls import read_file_url
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.secrets import MissingSecret
from chainflow.protocols.states import RunState, StepState, Verdict
from chainflow.protocols.text import shell_word
from chainflow.store.queries import instances, run_needs, runs
from chainflow.workspace.globs import matching_paths


def stall_warning(chain: Chain, cached: CachedVerdict) -> str | None:
    if cached.verdict in (Verdict.STALLS, Verdict.UNDECIDED) and chain.spec.on_stall != "wait":
        return f"{chain.name} may stall: {cached.problem} See: chainflow validate {chain.file}"
    return None


def plan_warnings(prepared: PreparedRun, root: Path) -> list[str]:
    """List the warnings about a run that has not been opened."""
    return list(_in_order(prepared, root, _restart_warnings(prepared) if prepared.previous else ()))


def start_warnings(
    tx: Connection, prepared: PreparedRun, root: Path, run: RunRecord, waits_for: str | None
) -> Iterator[str]:
    """Return the warnings about a run that `tx` has opened. Iterate after the commit, since that hashes files."""
    if waits_for:
        return _in_order(prepared, root, [f"run {run.id} waits: {waits_for}"])
    if prepared.previous:
        return _in_order(prepared, root, [*_restart_warnings(prepared), *_redone_needs(tx, prepared, run)])
    if prepared.request.chain.spec.needs:  # Several of its dates are unfinished whenever one waits.
        return _in_order(prepared, root, ())
    return _in_order(prepared, root, _new_instance_warnings(tx, prepared, run))


def _in_order(prepared: PreparedRun, root: Path, particular: Iterable[str]) -> Iterator[str]:
    workspace = prepared.request.workspace
    assert workspace is not None
    servers = FileServers.of(workspace.settings.spec, root)
    return itertools.chain(
        prepared.warnings,
        _lost_outputs(prepared),
        list(particular),
        _files_left_out(prepared, root, servers),
        replaced_files(prepared, root, servers),
    )


def _lost_outputs(prepared: PreparedRun) -> Iterator[str]:
    if (steps := prepared.request.start_at) and prepared.last and prepared.last.state is RunState.SUCCEEDED:
        yield (
            f"--start-at goes without the results and outputs of run {prepared.last.id}."
            f" To keep them, write --from {steps[0]} in its place."
        )


def _restart_warnings(prepared: PreparedRun) -> Iterator[str]:
    chain, last = prepared.request.chain, prepared.last
    is_unchanged = last and last.digest == chain.digest and last.state is RunState.FAILED
    if is_unchanged and {entry.disposition for entry in prepared.plan.steps.values()} == {Disposition.KEPT}:
        yield "every earlier result is kept, so this may end as before. To redo a step, add --from STEP"
    for step in divide(prepared.request.overrides, chain)[0].from_steps if prepared.is_redo_from_step else ():
        if step not in prepared.plan.steps:
            yield f"{step} did not run before, so --from redoes nothing there. It runs only if a rule starts it."
    for step, entry in prepared.plan.steps.items():
        wait, old = chain.steps[step].wait, prepared.plan.records.get(step)
        if wait and wait.event and old and old.output and prepared.plan.may_execute(step):
            resend = " ".join(
                map(shell_word, ["chainflow", "event", wait.event, "--key", old.output.get("key", "")])
            )
            yield f"{step} is {entry.disposition}, and its event is used up. To send another: {resend}"


def _redone_needs(tx: Connection, prepared: PreparedRun, run: RunRecord) -> Iterator[str]:
    """Yield a warning if a restart keeps results that were made from what has since been redone."""
    kept = [step for step, entry in prepared.plan.steps.items() if entry.disposition is Disposition.KEPT]
    if not (kept and run.restart_of and prepared.request.chain.spec.needs):
        return
    before = {
        need.needed: need.met_by for need in run_needs.of_run(tx, run.restart_of) if need.met_by is not None
    }
    if redone := [
        str(n.needed) for n in run_needs.of_run(tx, run.id) if before.get(n.needed, n.met_by) != n.met_by
    ]:
        yield (
            f"{listing(redone)} has been redone since run {run.restart_of}, but its results of {listing(kept)} are"
            f" kept. If they used that, redo them: chainflow restart {run.id} --again --from STEP"
        )


def _new_instance_warnings(tx: Connection, prepared: PreparedRun, run: RunRecord) -> Iterator[str]:
    """Yield a warning if a new instance may be meant as the restart of an unfinished one."""
    chain = prepared.request.chain
    for name in timestamps_of_now(chain, prepared.params, run.planned):
        yield (
            f"'{name}' identifies the instance and is the time of now, so running this again starts a new instance"
            " and never restarts this one. Use a business date, or mark it 'identifying: false'."
        )
    if not prepared.instance and (
        earlier := instances.unfinished(tx, chain.name, run.instance_id, newest=True)
    ):
        (last,) = runs.latest(tx, instance_id=earlier.id)
        advice = f" To go on with it: chainflow restart {last.id}; to give it up: chainflow abandon {last.id}"
        # With nothing to tell the two apart, they are probably for the same rows.
        today = BoundChain(chain, prepared.params, run.planned, prepared.request.workspace)
        caveat = "" if earlier.identity else again_caveat(tx, today, earlier)
        yield (
            f"this is a new instance{caveat}, and {describe(chain.name, earlier.identity)} is unfinished:"
            f" run {last.id} is {last.state}." + ("" if is_driven(tx, last, run.created_at) else advice)
        )


def _files_left_out(prepared: PreparedRun, root: Path, servers: FileServers) -> Iterator[str]:
    """Yield a warning for each step that keeps its list of files, although others have come or changed."""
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
        inserts = chunk and chunk.adds_again
        caveat = (
            " (which inserts the rows loaded so far a second time, unless you delete them)" if inserts else ""
        )
        try:
            files = _new_or_changed(root, servers, pattern, parts)
        except (BadInput, FileServerError) as error:
            yield f"{step} keeps its earlier parts, and whether other files have come is not known: {error}"
            continue
        if files:
            yield (
                f"{step} keeps its earlier parts, and so leaves out what has come or changed since:"
                f" {listing(files)}. To redo every part from today's files, add --again{caveat}"
            )


def _new_or_changed(root: Path, servers: FileServers, pattern: str, parts: Sequence[StepRecord]) -> list[str]:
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
        for file, modified in _modified_times(root, servers, pattern).items()
        if file not in done_at or ((since := done_at[file]) and modified > since.timestamp())
    ]


def _modified_times(root: Path, servers: FileServers, pattern: str) -> dict[str, float]:
    """Return when each file that matches was last changed. Raises BadInput or FileServerError."""
    if url := read_file_url(pattern):
        files = look_briefly(servers, url, partial(matching_files, pattern=url.path))
        return {f"{url.server}/{file.path}": file.modified_ns // 10**9 for file in files}
    times = dict.fromkeys(matching_paths(pattern, root), 0.0)
    for name in times:
        with suppress(OSError):
            times[name] = (root / name).stat().st_mtime
    return times
