"""Check a chain's needs and business date against the rest of its own file."""

from collections.abc import Iterator

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.definitions.document import Path
from chainflow.definitions.jobs import Job
from chainflow.definitions.needs import PERIODS, DateRange, Need, business_date_advice
from chainflow.definitions.params import derived_from_planned
from chainflow.protocols.errors import Position, Problem, suggest


def own_need_problems(chain: Chain) -> Iterator[Problem]:
    spec, document = chain.spec, chain.document
    if spec.date_param and not chain.date_param:
        yield Problem(document.value_position(["date_param"]), _wrong_date_param(chain, spec.date_param))
        return
    if not chain.date_param and (
        key := next((key for key in ("needs", "dates") if getattr(spec, key)), None)
    ):
        message = f"a chain with '{key}' must have a business date. {business_date_advice(spec.params)}"
        yield Problem(document.key_position([key]), message, "no-business-date")
        return
    if spec.on_stale == "rerun" and not spec.needs:
        message = "only a chain with 'needs' can become stale. Add those, or remove this."
        yield Problem(document.key_position(["on_stale"]), message)
    for index, need in enumerate(spec.needs):
        for path, message in _need_mistakes(chain, need):
            yield Problem(need_position(chain, index, path), message)
    for name, job in spec.jobs.items():
        for path, message in _trigger_mistakes(chain, job) if job.fires_on_needs else ():
            yield Problem(document.key_position(["jobs", name, *path]), message)


def need_position(chain: Chain, index: int, path: Path = ()) -> Position:
    """Return the position of a value in a need or, if the file leaves that out, of the need itself."""
    whole: Path = ["needs", index, *path]
    return chain.document.value_position(whole if chain.document.node(whole) else whole[:2])


def _wrong_date_param(chain: Chain, name: str) -> str:
    if (param := chain.spec.params.get(name)) is None:
        return f"this chain has no parameter '{name}'. {suggest(name, chain.spec.params, 'parameters')}"
    if param.type != "date":
        return f"a business date has the type date, but '{name}' has {param.type}. Change one of them."
    return f"a business date tells instances apart. Remove 'identifying: false' from '{name}'."


def _need_mistakes(chain: Chain, need: Need) -> Iterator[tuple[Path, str]]:
    if need.is_on(chain.name) and not need.params and need.date in ("same", "latest", *PERIODS):
        yield ["date"], "each instance would wait for itself. For the one before it, write date: previous."
    texts: dict[tuple[str, ...], str] = {("params", name): text for name, text in need.params.items()}
    if isinstance(need.date, DateRange):
        texts |= {("date", "from"): need.date.first, ("date", "to"): need.date.last}
    else:
        texts["date",] = need.date
    for path, text in texts.items():
        for name in sorted(templates.names_used(text)):
            if not chain.spec.params[name].identifying:
                why = "Every run of an instance has the same needs, so they see only identifying parameters."
                yield path, f"'{name}' has 'identifying: false'. {why}"


def _trigger_mistakes(chain: Chain, job: Job) -> Iterator[tuple[Path, str]]:
    spec = chain.spec
    others = [need for need in spec.needs if not need.is_on(chain.name)]
    if not others:
        yield ["trigger"], "this chain needs no other, so the job would never fire. Add needs: [CHAIN]."
        return
    if not spec.dates and all(need.date != "same" for need in others):
        advice = "Say which they are, like dates: FREQ=MONTHLY;BYMONTHDAY=-1 for the end of each month."
        yield ["trigger"], f"no need is for the same date, so the dates to fire for are unknown. {advice}"
    if chain.date_param in job.params:
        yield ["params", chain.date_param], f"the trigger gives '{chain.date_param}' its value. Remove this."
    for name in sorted(derived_from_planned(spec.params, {**job.params, str(chain.date_param): ""})):
        if spec.params[name].identifying:
            advice = f"Work it out from '{chain.date_param}', or mark it 'identifying: false'."
            yield ["trigger"], f"this job fires once for a date, but '{name}' comes from 'planned'. {advice}"
