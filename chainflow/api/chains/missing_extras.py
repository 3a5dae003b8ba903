"""Find the URLs and the file formats in a chain that need an extra which is not installed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

from chainflow import templates
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.connections.file_servers.servers import missing_extra
from chainflow.definitions.chain import Chain
from chainflow.executors.broker import BROKER_VARIABLE
from chainflow.protocols.errors import BadInput, needs_extra
from chainflow.protocols.file_urls import scheme_of
from chainflow.workspace.files import Workspace


def missing_extras(workspace: Workspace, chain: Chain) -> Iterator[ChainFinding]:
    """Yield an error for each extra, or only a note if the work is that of workers, which may have it."""
    has_workers = bool(workspace.settings.spec.broker or os.environ.get(BROKER_VARIABLE))
    found: dict[str, ChainFinding] = {}
    for key, advice in (*_for_servers(chain), *_for_formats(chain)):
        if has_workers and key[-1] in ("chunk", "partition"):
            found.setdefault(advice, ChainFinding("not-found", Severity.NOTE, 0, advice, key=key))
        else:
            found[advice] = ChainFinding("missing-extra", Severity.ERROR, 0, advice, key=key)
    yield from found.values()


def _for_formats(chain: Chain) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, step in chain.steps.items():
        for end in (step.chunk.read, *step.chunk.writers) if step.chunk and not step.skip else ():
            kind = end.kinds[end.kind]
            if kind.library and not find_spec(kind.library):
                yield ("steps", name, "chunk"), needs_extra(f"'{end.kind}'", str(kind.extra))


def _for_servers(chain: Chain) -> Iterator[tuple[tuple[str, ...], str]]:
    for key, name in _file_names(chain):
        with suppress(BadInput):  # The run says what is wrong with it.
            # Up to where it needs a run, since a var may hold the scheme.
            start = name if name[:2] != "{{" else templates.render(name[: name.find("}}") + 2], {})
            if (scheme := scheme_of(start)) and (advice := missing_extra(scheme)):
                yield key, advice


def _file_names(chain: Chain) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, step in chain.steps.items():
        if step.skip:
            continue
        if step.wait and step.wait.file:
            yield ("steps", name, "wait"), step.wait.file
        if step.partition and step.partition.files:
            yield ("steps", name, "partition"), step.partition.files
        for end in (step.chunk.read, *step.chunk.writers) if step.chunk else ():
            if end.kinds[end.kind].is_file:
                yield ("steps", name, "chunk"), end.subject
    for name, job in chain.spec.jobs.items():
        if job.trigger and job.trigger.file:
            yield ("jobs", name, "trigger"), job.trigger.file
