"""Turn a step's definition into the task for one attempt."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from chainflow import templates
from chainflow.connections import secrets
from chainflow.connections.file_servers.servers import FileServers
from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, written
from chainflow.definitions.partitions import MAX_PARTS, Partition
from chainflow.definitions.settings import SettingsFile
from chainflow.engine.state.exit_statuses import named_statuses
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import (
    RunView,
    idempotency_key,
    outermost,
    revealed_params,
    revealed_values,
)
from chainflow.executors.broker import BROKER_VARIABLE
from chainflow.kinds.base import Render
from chainflow.protocols.errors import BadInput
from chainflow.protocols.file_urls import checked_file_name
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.secrets import REFERENCE, Revealer, Secret, Secrets
from chainflow.protocols.text import unfit_for_the_system
from chainflow.steps import partition
from chainflow.steps.command import Command
from chainflow.steps.ranges import ByRanges
from chainflow.steps.sql.partition_query import ByQuery
from chainflow.steps.sql.probe import BoundQuery, Probe
from chainflow.steps.sql.wait_query import WaitQuery
from chainflow.steps.task import Task, Work
from chainflow.steps.values import MAX_BYTES
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import PROFILE_VARIABLE, Folder

PROBE_SECONDS = 300
_CANCEL_SECONDS = 5
_MAX_FILE_STEM = 180
_UNSAFE_IN_FILE_NAME = re.compile(r"[^\w\[\]-]")
_NO_SECRETS = Secrets()
# A field that is the same object as in the last task is not sent again.
_EMPTY: Mapping[str, Any] = {}
# So that no step pays for a pass over all the others.
_ENV_WITH_SECRETS: WeakKeyDictionary[Chain, frozenset[tuple[str, str]]] = WeakKeyDictionary()
_secrets_of = lru_cache(maxsize=64)(Secrets)


class _Renderer:
    """This renders one step's templates. What they see is gathered for the first, since most steps have none."""

    def __init__(self, run: RunView, own_values: dict[str, Any]) -> None:
        self._run = run
        self._own_values = own_values

    def __call__(self, text: str) -> str:
        return templates.render(text, self.values) if templates.is_template(text) else text

    def evaluate(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self.evaluate(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.evaluate(value) for value in data]
        is_template = isinstance(data, str) and templates.is_template(data)
        return templates.evaluate(data, self.values) if is_template else data

    @cached_property
    def values(self) -> dict[str, Any]:
        return revealed_values(self._run) | self._own_values


class TaskBuilder:
    """The builder renders a step's templates and reads its secrets, and asks its kind for the work."""

    def __init__(self, folder: Folder, settings: SettingsFile) -> None:
        self.folder = folder
        self.settings = settings
        self.file_servers = FileServers.of(settings, folder.root)
        self._base_tasks: WeakKeyDictionary[RunView, Task] = WeakKeyDictionary()
        self._of_other_profiles: dict[str | None, TaskBuilder] = {}

    def for_profile(self, profile: str | None) -> "TaskBuilder":
        """Return the builder with a profile's settings, so that a run keeps its own whoever carries it on."""
        if profile == self.folder.profile:
            return self
        if profile not in self._of_other_profiles:
            folder = replace(self.folder, profile=profile)
            self._of_other_profiles[profile] = TaskBuilder(folder, Workspace(folder).settings.spec)
        return self._of_other_profiles[profile]

    def task(self, run: RunView, name: str, attempt: int) -> Task:
        """Return the task for an attempt or, for a partitioned step, for planning its parts. Raises BadInput."""
        record, base = run.steps[name], self._base_task(run)
        step = run.chain.steps[record.part_of or name]
        reveal = run.revealer.reveal
        part = reveal(record.part_value) if record.part_of else None
        render = _Renderer(run, {"partition": part} if record.part_of else {})
        to_plan = None if record.part_of else step.partition
        env = {
            name: self._env_value(text, render.values)
            for name, text in step.env.items()
            # The planner cannot render a variable that needs the value of a part.
            if not (to_plan and "partition" in templates.names_used(text))
        }
        key = idempotency_key(run, name)
        work = _planner(to_plan, render) if to_plan else step.traits.work(render)
        cwd = None if to_plan or step.cwd is None else render(step.cwd)
        step_context = reveal(record.context) if record.context else _EMPTY
        shared = run.run_context | (record.run_context or {})
        run_context = reveal(shared) if shared else _EMPTY
        known = self._secrets(run)
        return base._replace(
            work=work,
            step=record.part_of or name,
            attempt=attempt,
            log=f"{base.log}/{_log_file(run, name, attempt)}",
            env={
                **base.env,
                **_attempt_env(record, attempt, key),
                **(_part_env(part, work) if record.part_of else {}),
                **env,
            },
            secrets=known,
            named_statuses=named_statuses(outermost(run).chain) if known.known else base.named_statuses,
            timeout=step.timeout.total_seconds() if step.timeout else None,
            stop_grace=step.stop_grace.total_seconds(),
            idempotency_key=key,
            epoch=record.epoch or "",
            part=record.label if record.part_of else None,
            partition=part,
            part_count=_part_count(run.steps[record.part_of]) if record.part_of else 0,
            step_context=step_context,
            run_context=run_context,
            output_limit=partition.MAX_PLAN_BYTES if to_plan else MAX_BYTES,
            cwd=cwd,
        )

    def probe(self, run: LiveRun, now: datetime) -> Task:
        """Return the task that runs the subqueries which the run's rules are waiting for."""
        facts, base = run.fact_context(now), self._base_task(run)
        queries = tuple(
            BoundQuery(query.sql, query.values(facts), query.rows) for query in run.pending_queries
        )
        return base._replace(
            work=Probe(str(run.chain.spec.connection), queries),
            log=f"{base.log}/rules.log",
            secrets=self._secrets(run),
            timeout=PROBE_SECONDS,
            output_limit=None,
        )

    def wait_query(self, run: RunView, step: str, work: WaitQuery) -> Task:
        """Return the task for one poll of a SQL wait. It has no log, which would grow with each. Raises BadInput."""
        return self._base_task(run)._replace(
            work=work,
            step=step,
            log=os.devnull,
            secrets=self._secrets(run),
            timeout=PROBE_SECONDS,
            stop_grace=_CANCEL_SECONDS,
            # The work keeps its row within the usual limit, and the answer has a little more than the row.
            output_limit=2 * MAX_BYTES,
        )

    def revealer(self, run: RunRecord, chain: Chain) -> Revealer:
        """Make the revealer that an outermost run shares with those nested in it."""
        return secrets.revealer_for(self.folder.root, partial(self._known_secrets, chain), _salt(run))

    def _base_task(self, run: RunView) -> Task:
        """Return all that the tasks of a run share. Its `log` is their folder."""
        if run not in self._base_tasks:
            params, own = revealed_params(run), self.for_profile(run.chain.profile)
            self._base_tasks[run] = Task(
                work=Command(()),
                run_id=run.record.id,
                chain=run.chain.name,
                step="",
                attempt=1,
                params=params,
                planned=run.record.planned,
                root=self.folder.root,
                chain_folder=(self.folder.root / run.chain.file).parent,
                log=str(self.folder.logs / run.record.log_folder),
                env=_run_env(run, params),
                connections=own.settings.connections,
                checkpoints=own.folder.checkpoints,
                file_servers=own.file_servers,
            )
        return self._base_tasks[run]

    def _secrets(self, run: RunView) -> Secrets:
        """Return the secrets to mask. Call it after revealing, since a replaced secret must still be masked."""
        chain, revealed = outermost(run).chain, run.revealer.revealed.known
        if not (revealed or self.for_profile(chain.profile)._shared_secrets or _env_with_secrets(chain)):
            return _NO_SECRETS
        known = frozenset(self._known_secrets(chain)).union(revealed)
        return _secrets_of(known, _salt(run.record)) if known else _NO_SECRETS

    def _known_secrets(self, chain: Chain) -> set[Secret]:
        """Return the secrets of every step, since each inherits the variables that they are read from."""
        texts = ((f"the variable {name}", text) for name, text in _env_with_secrets(chain))
        return self.for_profile(chain.profile)._shared_secrets | secrets.find_secrets(texts, self.folder.root)

    @cached_property
    def _shared_secrets(self) -> set[Secret]:
        urls = [
            *((f"the connection {name}", url) for name, url in self.settings.connections.items()),
            *((f"the channel {name}", url) for name, url in self.settings.channels.items()),
            *self.file_servers.secret_texts(),
            ("the store's URL", self.folder.store_url or ""),
            ("the broker's URL", self.settings.broker or ""),
            ("the broker's URL", os.environ.get(BROKER_VARIABLE, "")),
            ("the client's secret", self.settings.sign_in.client_secret if self.settings.sign_in else ""),
        ]
        return secrets.find_secrets(urls, self.folder.root)

    def _env_value(self, text: str, values: Mapping[str, Any]) -> str:
        """Render a variable in one pass, so that a secret is never rendered and a parameter never names one."""
        found: list[str] = []

        def placeholder(reference: Any) -> str:
            found.append(secrets.resolve(reference, self.folder.root))
            return f"{{{{ _secrets[{len(found) - 1}] }}}}"

        rendered = templates.render(REFERENCE.sub(placeholder, text), {**values, "_secrets": found})
        if unfit := unfit_for_the_system(rendered):
            raise templates.RenderError(f"{text!r} gives {unfit}, which no variable can hold.")
        return rendered


def _env_with_secrets(chain: Chain) -> frozenset[tuple[str, str]]:
    """Return the names and values under `env` that may hold a reference or a password, nested chains included."""
    if chain not in _ENV_WITH_SECRETS:
        entries = (entry for step in chain.steps.values() for entry in step.env.items())
        own = frozenset(entry for entry in entries if secrets.may_hold_secret(entry[1]))
        _ENV_WITH_SECRETS[chain] = own.union(*map(_env_with_secrets, chain.children.values()))
    return _ENV_WITH_SECRETS[chain]


def _salt(run: RunRecord) -> str:
    """Return the salt for a run's secrets, which its nested runs and its restarts share."""
    return run.generation[:16]


def log_name(run: RunView, step: str, attempt: int) -> str:
    return f"{run.record.log_folder}/{_log_file(run, step, attempt)}"


def _log_file(run: RunView, step: str, attempt: int) -> str:
    stem = _UNSAFE_IN_FILE_NAME.sub("_", step)
    if stem != step or len(stem.encode()) > _MAX_FILE_STEM or run.steps[step].part_of:
        # Two names must never share a file, even where the file system ignores case.
        stem = f"{stem[:40]}~{run.steps[step].position}"
    return f"{stem}.{attempt}.log"


def _part_count(whole: StepRecord) -> int:
    """Return the number of a step's parts, which is the total of its progress."""
    return int((whole.progress and whole.progress.total) or 1)


def _planner(to_plan: Partition, render: Render) -> Work:
    if to_plan.files is not None:
        return partition.ByFiles(checked_file_name(render(to_plan.files)))
    if ranges := to_plan.ranges:
        return ByRanges(ranges.connection, ranges.table, ranges.key, ranges.parts)
    if to_plan.sql is not None:
        return ByQuery(str(to_plan.connection), to_plan.sql, MAX_PARTS)
    return partition.ByFunction(str(to_plan.function))


def _run_env(run: RunView, params: Mapping[str, Value]) -> dict[str, str]:
    return {
        "CHAINFLOW_RUN": str(run.record.id),
        "CHAINFLOW_CHAIN": run.chain.name,
        "CHAINFLOW_PLANNED": run.record.planned.isoformat(),
        PROFILE_VARIABLE: run.chain.profile or "",
    } | {f"CHAINFLOW_PARAM_{param.upper()}": written(value) for param, value in params.items()}


def _attempt_env(step: StepRecord, attempt: int, key: str) -> dict[str, str]:
    return {
        "CHAINFLOW_STEP": step.part_of or step.name,
        "CHAINFLOW_ATTEMPT": str(attempt),
        "CHAINFLOW_IDEMPOTENCY_KEY": key,
    }


def _part_env(part: Any, work: Work | Command) -> dict[str, str]:
    """Return the variable with a part's value. Other steps than commands can do without it, having their context."""
    text = part if isinstance(part, str) else json.dumps(part)
    unfit = unfit_for_the_system(text)
    if unfit and isinstance(work, Command):
        raise BadInput(f"the part's value has {unfit}, which no command can be given.")
    return {} if unfit else {"CHAINFLOW_PARTITION": text}
