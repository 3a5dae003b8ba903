"""Work out which instance a start belongs to."""

import hashlib
import json
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, derived_from_planned, written

_NEARLY = 120


@dataclass(frozen=True)
class Identity:
    """What tells one instance of a chain from the others."""

    key: str
    # For people: the values behind the key.
    values: Mapping[str, str]


def identify(
    chain: Chain, params: Mapping[str, Value], firing: tuple[str, datetime] | None = None
) -> Identity:
    """Return the identity of a start. `firing` is the job and the planned time, if the scheduler starts the run."""
    identifying = {name: value for name, value in params.items() if chain.spec.params[name].identifying}
    if firing:
        job, planned = firing
        spec = chain.spec.jobs[job]
        if not (
            spec.fires_on_needs or derived_from_planned(chain.spec.params, spec.params) & identifying.keys()
        ):
            identifying |= {"(job)": job, "planned": planned}
    if not identifying:
        return Identity(uuid.uuid4().hex, {})
    canonical = sorted((name, type(value).__name__, _canonical(value)) for name, value in identifying.items())
    key = hashlib.sha256(json.dumps(canonical).encode()).hexdigest()
    return Identity(key, {name: written(value) for name, value in identifying.items()})


def nested_identity(parent_instance: int, parent: Chain, name: str) -> Identity:
    """Return the identity of what a `chain` step or one of its parts runs. Case matters only in a part's label."""
    step = parent.chain_step_of(name) or name
    key = f"{parent_instance}/{step.casefold()}{name[len(step) :]}"
    return Identity(key, {"(instance)": str(parent_instance), "(step)": name})


def timestamps_of_now(chain: Chain, params: Mapping[str, Value], now: datetime) -> list[str]:
    """Return the identifying parameters that hold the time of now, and so make every start a new instance."""
    return [
        name for name, value in params.items() if chain.spec.params[name].identifying and _is_now(value, now)
    ]


def _is_now(value: Value, now: datetime) -> bool:
    text = written(value)
    with suppress(ValueError):
        if any(abs(float(text) / scale - now.timestamp()) < _NEARLY for scale in (1, 1e3, 1e6, 1e9)):
            return True
    with suppress(ValueError, OverflowError):
        compact = re.sub(r"^(\d{8})[-_]?(\d{4,6})$", r"\1T\2", text)
        moment = datetime.fromisoformat(compact)
        zones = [moment.tzinfo] if moment.tzinfo else [now.tzinfo, UTC]
        return len(text) > 10 and any(
            abs((moment.replace(tzinfo=z) - now).total_seconds()) < _NEARLY for z in zones
        )
    return False


def describe(chain_name: str, identity: Mapping[str, str]) -> str:
    values = ", ".join(f"{name.strip('()')}={value}" for name, value in identity.items())
    return f"{chain_name} for {values}" if values else chain_name


def _canonical(value: Value) -> str:
    return written(value.astimezone(UTC) if isinstance(value, datetime) else value)
