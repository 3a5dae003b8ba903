"""chainflow is a workflow engine for batch that must not hang, lose work or miss its deadline.

The names in `__all__` are the public Python interface. Every submodule is internal and may change.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chainflow.api.public.chains import load, simulate, validate
    from chainflow.api.public.estate import grid, instances, plan
    from chainflow.api.public.runs import get_run, restart, run, send_event, start, stop
    from chainflow.api.results import (
        Chain,
        Finding,
        GridDate,
        Instance,
        InstanceResult,
        Plan,
        PlannedRun,
        RunResult,
        Simulation,
        StepDefinition,
        StepResult,
        Validation,
    )
    from chainflow.protocols.errors import BadInput, ChainflowError, Refused, StepFailed, StoreError
    from chainflow.protocols.items import ItemReader, ItemWriter
    from chainflow.steps.context import StepContext

__all__ = [
    "BadInput",
    "Chain",
    "ChainflowError",
    "Finding",
    "GridDate",
    "Instance",
    "InstanceResult",
    "ItemReader",
    "ItemWriter",
    "Plan",
    "PlannedRun",
    "Refused",
    "RunResult",
    "Simulation",
    "StepContext",
    "StepDefinition",
    "StepFailed",
    "StepResult",
    "StoreError",
    "Validation",
    "get_run",
    "grid",
    "instances",
    "load",
    "plan",
    "restart",
    "run",
    "send_event",
    "simulate",
    "start",
    "stop",
    "validate",
]

# Loaded on first use: every step's process imports this package, and most need none of it.
_EXPORTS_BY_MODULE = {
    "api.public.chains": ("load", "simulate", "validate"),
    "api.public.estate": ("grid", "instances", "plan"),
    "api.public.runs": ("get_run", "restart", "run", "send_event", "start", "stop"),
    "api.results": (
        "Chain",
        "Finding",
        "GridDate",
        "Instance",
        "InstanceResult",
        "Plan",
        "PlannedRun",
        "RunResult",
        "Simulation",
        "StepDefinition",
        "StepResult",
        "Validation",
    ),
    "protocols.errors": ("BadInput", "ChainflowError", "Refused", "StepFailed", "StoreError"),
    "protocols.items": ("ItemReader", "ItemWriter"),
    "steps.context": ("StepContext",),
}

# Hidden from type checkers, which would otherwise pass any misspelled name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"chainflow.{module}"), name)
        raise AttributeError(f"module 'chainflow' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
