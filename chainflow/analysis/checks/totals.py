"""Find control totals that could be corrected only by loading their rows a second time."""

from collections.abc import Iterator

from chainflow import templates
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.definitions.chain import Chain


def identifying_totals(chain: Chain) -> Iterator[ChainFinding]:
    """Warn of each identifying parameter that gives a control total."""
    for name, step in steps_by_total_param(chain).items():
        message = (
            f"'{name}' is a control total of '{step}', and identifies the instance. A run with a corrected figure"
            " would write the rows that are committed a second time. Mark it 'identifying: false'."
        )
        yield ChainFinding("identifying-total", Severity.WARNING, 0, message, key=("params", name))


def steps_by_total_param(chain: Chain) -> dict[str, str]:
    """Map each identifying parameter that is a figure under `expect` to its step, if that would add its rows again."""
    found = {}
    for step, definition in chain.steps.items():
        if (chunk := definition.chunk) and chunk.expect and chunk.adds_again:
            # One that names the input as well, such as a date, does tell one load from another.
            for name in sorted(chunk.expect.names_used() - templates.names_used(chunk.read.subject)):
                param = chain.spec.params.get(name)
                if param and param.identifying and not param.type.startswith("date"):
                    found[name] = step
    return found
