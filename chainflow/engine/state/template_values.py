"""Work out what a run's templates see: its parameters, its steps' results and facts about the run itself."""

import hashlib
from collections.abc import Mapping
from typing import Any, Protocol

from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, read_stored
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.secrets import Revealer
from chainflow.protocols.states import COMPLETED


class RunView(Protocol):
    """As much of a run as a task is made from. A driver has it in memory; a worker reads it from the store."""

    record: RunRecord
    chain: Chain
    run_context: dict[str, Any]
    revealer: Revealer

    @property
    def steps(self) -> Mapping[str, StepRecord]: ...

    @property
    def params(self) -> Mapping[str, Value]: ...

    @property
    def parent(self) -> "RunView | None": ...


class _Steps:
    """Stands for `steps` in a template. Each is looked up on use, so a long chain costs no more than a short one."""

    def __init__(self, run: RunView, *, revealed: bool) -> None:
        self._run = run
        self._revealed = revealed

    def __getitem__(self, name: str) -> dict[str, Any]:
        step, revealer = self._run.steps[self._run.chain.step_named(name)], self._run.revealer
        about = {
            "state": step.state.value,
            "error_code": step.error_code,
            "exit_status": step.exit_status,
            "error": step.error,
            "counters": step.counters or {},
        }
        output = step.output if step.state in COMPLETED else None
        if self._revealed:
            about, output = revealer.reveal(about), revealer.reveal_once((step.run_id, step.name), output)
        return about if output is None else about | {"output": output}


class _Run(dict[str, Any]):
    """Stands for `run` in a template, and prints as the run's id."""

    def __str__(self) -> str:
        return str(self["id"])


def masked_values(run: RunView) -> dict[str, Any]:
    """Return what the templates of a message see, which shows `***` for each secret."""
    return _values(run, run.params, run.run_context, _Steps(run, revealed=False))


def revealed_values(run: RunView) -> dict[str, Any]:
    """Return what the templates of a step see. Conceal their results before storing them. Raises BadInput."""
    context = run.revealer.reveal(run.run_context)
    return _values(run, revealed_params(run), context, _Steps(run, revealed=True))


def revealed_params(run: RunView) -> Mapping[str, Value]:
    texts = run.revealer.reveal(run.record.params)
    return run.params if texts is run.record.params else read_stored(run.chain.spec.params, texts)


def _values(run: RunView, params: Mapping[str, Value], context: object, steps: _Steps) -> dict[str, Any]:
    record = run.record
    about = _Run(
        id=record.id,
        chain=record.chain_name,
        job=record.job_name,
        instance=record.instance_id,
        context=context,
    )
    return {**params, "planned": record.planned, "run": about, "steps": steps}


def outermost(run: RunView) -> RunView:
    return outermost(run.parent) if run.parent else run


def idempotency_key(run: RunView, step: str) -> str:
    """Return the step's key. It comes from the outermost instance, so it lasts even if a nested chain begins anew."""
    outer = idempotency_key(run.parent, str(run.record.parent_step)) if run.parent else run.record.generation
    return hashlib.sha256(
        f"{outer}\0{step.casefold() if step in run.chain.steps else step}".encode(errors="surrogatepass")
    ).hexdigest()[:32]
