"""Assemble the warnings about a run that is planned or started. None of them is a reason to refuse it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from chainflow import templates
from chainflow.analysis.checks.totals import steps_by_total_param
from chainflow.api.context import Context
from chainflow.api.runs.redaction import redacted_needs
from chainflow.connections.file_servers.base import FileServerError
from chainflow.connections.file_servers.lookup import matching_files
from chainflow.connections.file_servers.servers import FileServers
from chainflow.connections.secrets import revealer_for
from chainflow.definitions.chain import Chain
from chainflow.engine.launch import serial
from chainflow.engine.launch.chunk_history import BoundChain
from chainflow.engine.launch.identity import describe, timestamps_of_now
from chainflow.engine.launch.open import PreparedRun, RunRequest, prepare
from chainflow.engine.launch.remote_files import BriefLooks
from chainflow.engine.launch.repeated_rows import again_caveat
from chainflow.engine.launch.replaced_files import replaced_files
from chainflow.engine.launch.verdict_cache import CachedVerdict
from chainflow.engine.needs import waiting
from chainflow.engine.restart.overrides import divide
from chainflow.engine.restart.plan import Disposition
from chainflow.engine.runtime.ownership import is_driven
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused, listing
from chainflow.protocols.file_urls import read_file_url
from chainflow.protocols.guards import check_guard, mark
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.secrets import MissingSecret
from chainflow.protocols.states import RunState, StepState, Verdict
from chainflow.protocols.text import shell_word
from chainflow.protocols.wording import (
    Control,
    add,
    by_surface,
    run_action,
)
from chainflow.store.database import Store
from chainflow.store.queries import instances, run_needs, runs
from chainflow.store.queries.run_needs import NeedRecord
from chainflow.workspace.globs import matching_paths

_AFTER_EVERY_ID = 2**62
# The generation of a run that is only planned.
_DRAFT = "draft"


def stall_warning(chain: Chain, cached: CachedVerdict) -> str | None:
    if cached.verdict in (Verdict.STALLS, Verdict.UNDECIDED) and chain.spec.on_stall != "wait":
        where = by_surface(
            command_line=f"chainflow validate {chain.file}",
            page=f"the page of the chain {chain.name}",
            http_api="GET /chains",
        )
        return f"{chain.name} may stall: {cached.problem} See: {where}"
    return None


def run_warnings(
    tx: Connection, context: Context, prepared: PreparedRun, run: RunRecord, needs: Sequence[NeedRecord]
) -> list[str]:
    """List the warnings that the store gives about a run, whether `tx` has opened it or it is only a `draft_run`."""
    chain, found = prepared.request.chain, [*prepared.warnings, *_lost_outputs(prepared)]
    if block := serial.find_block(tx, run, run.created_at) if chain.spec.serial else None:
        waits = "the run would wait" if run.generation == _DRAFT else f"run {run.id} waits"
        found.append(f"{waits}: {block.reason}")
    if prepared.previous:
        found += [*_restart_warnings(prepared), *_redone_needs(tx, context, prepared, needs)]
    # Of a chain that is held back, or has needs, other instances are unfinished as a matter of course.
    elif not (block or chain.spec.needs):
        found += _new_instance_warnings(tx, prepared, run)
    return found


def draft_run(prepared: PreparedRun, now: datetime) -> RunRecord:
    """Stand in for the run that a plan would open: in the place of its instance's last, or after every instance."""
    request = prepared.request
    return RunRecord(
        id=prepared.last.id if prepared.last else 0,
        instance_id=prepared.instance.id if prepared.instance else _AFTER_EVERY_ID,
        generation=_DRAFT,
        chain_name=request.chain.name,
        job_name=request.job,
        digest=request.chain.digest,
        params={},
        planned_at=request.planned,
        timezone=str(request.planned.tzinfo),
        options=request.options._replace(turn=waiting.turn_for(request.chain, request.options)),
        user_name=request.user,
        created_at=now,
    )


def file_warnings(prepared: PreparedRun, root: Path) -> Iterator[str]:
    """Yield the warnings about files that have changed under a restart. It hashes them, so hold no lock."""
    workspace = prepared.request.workspace
    assert workspace is not None
    looks = BriefLooks(FileServers.of(workspace.settings.spec, root))
    yield from _files_left_out(prepared, root, looks)
    yield from replaced_files(prepared, root, looks)


def check_files_unchanged(store: Store, root: Path, request: RunRequest) -> None:
    """Refuse a guarded start if files now give a warning that its plan lacked. No lock would hold those still."""
    if request.guard is None:
        return
    try:
        with store.read() as tx:
            prepared = prepare(tx, request, utc_now())
    except Refused:
        return  # Whether that stands is for the transaction to say.
    check_guard(request.guard, map(mark, file_warnings(prepared, root)), "the plan")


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
        redo = add(Control.FROM_STEP("STEP"))
        yield f"every earlier result is kept, so this may end as before. To redo a step, {redo}"
    for step in divide(prepared.request.overrides, chain)[0].from_steps if prepared.is_redo_from_step else ():
        if step not in prepared.plan.steps:
            yield (
                f"{step} did not run before, so {Control.FROM_STEP} redoes nothing there."
                " It runs only if a rule starts it."
            )
    for step, entry in prepared.plan.steps.items():
        wait, old = chain.steps[step].wait, prepared.plan.records.get(step)
        if wait and wait.event and old and old.output and prepared.plan.may_execute(step):
            key = old.output.get("key", "")
            resend = by_surface(
                command_line=" ".join(map(shell_word, ["chainflow", "event", wait.event, "--key", key])),
                page="press “Send the event” on the page of the new run",
                http_api=f"POST /events with {json.dumps({'name': wait.event, 'key': key})}",
            )
            yield f"{step} is {entry.disposition}, and its event is used up. To send another: {resend}"


def _redone_needs(
    tx: Connection, context: Context, prepared: PreparedRun, needs: Sequence[NeedRecord]
) -> Iterator[str]:
    """Yield a warning if a restart keeps results that were made from what has since been redone."""
    kept = [step for step, entry in prepared.plan.steps.items() if entry.disposition is Disposition.KEPT]
    if not (kept and prepared.previous and needs):
        return
    earlier = prepared.previous.run_id
    before = {need.needed: need.met_by for need in run_needs.of_run(tx, earlier) if need.met_by is not None}
    changed = [need for need in needs if before.get(need.needed, need.met_by) != need.met_by]
    if redone := [str(need.needed) for need in redacted_needs(context.permissions, changed)]:
        redo = run_action("restart", earlier, Control.AGAIN(), Control.FROM_STEP("STEP"))
        yield (
            f"{listing(redone)} has been redone since run {earlier}, but its results of {listing(kept)} are"
            f" kept. If they used that, redo them: {redo}"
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
        advice = f" To go on with it: {run_action('restart', last.id)}; to give it up: {run_action('abandon', last.id)}"
        # With nothing but control totals to tell the two apart, they are probably for the same rows.
        totals, now = steps_by_total_param(chain), prepared.identity.values
        is_other_work = any(
            name not in totals and now.get(name) != was for name, was in earlier.identity.items()
        )
        today = BoundChain(chain, prepared.params, run.planned, prepared.request.workspace)
        caveat = "" if is_other_work else again_caveat(tx, today, earlier)
        yield (
            f"this is a new instance{caveat}, and {describe(chain.name, earlier.identity)} is unfinished:"
            f" run {last.id} is {last.state}." + ("" if is_driven(tx, last, run.created_at) else advice)
        )


def _files_left_out(prepared: PreparedRun, root: Path, looks: BriefLooks) -> Iterator[str]:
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
            files = _new_or_changed(root, looks, pattern, parts)
        except (BadInput, FileServerError) as error:
            yield f"{step} keeps its earlier parts, and whether other files have come is not known: {error}"
            continue
        if files:
            yield (
                f"{step} keeps its earlier parts, and so leaves out what has come or changed since:"
                f" {listing(files)}. To redo every part from today's files, {add(Control.AGAIN())}{caveat}"
            )


def _new_or_changed(root: Path, looks: BriefLooks, pattern: str, parts: Sequence[StepRecord]) -> list[str]:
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
        for file, modified in _modified_times(root, looks, pattern).items()
        if file not in done_at or ((since := done_at[file]) and modified > since.timestamp())
    ]


def _modified_times(root: Path, looks: BriefLooks, pattern: str) -> dict[str, float]:
    """Return when each file that matches was last changed. Raises BadInput or FileServerError."""
    if url := read_file_url(pattern):
        files = looks.take(url, partial(matching_files, pattern=url.path))
        return {f"{url.server}/{file.path}": file.modified_ns // 10**9 for file in files}
    times = dict.fromkeys(matching_paths(pattern, root), 0.0)
    for name in times:
        with suppress(OSError):
            times[name] = (root / name).stat().st_mtime
    return times
