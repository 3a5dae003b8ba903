"""Find the needs that are wrong on every date, given the chains that they name."""

from collections.abc import Iterator
from datetime import date

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.definitions.document import Path
from chainflow.definitions.need_checks import need_position
from chainflow.definitions.needs import DATE_WORDS
from chainflow.needs.bound_need import BoundNeed
from chainflow.needs.instances import InstanceRef, further_param_names
from chainflow.needs.job_params import JobParams
from chainflow.needs.planner import wanted_params
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.errors import BadInput, InvalidDefinition, Problem, listing, suggest

# A template is tried on these: the start, the middle and the end of a month and of a year, and most weekdays.
_SAMPLE_DATES = (date(2024, 1, 1), date(2024, 2, 29), date(2024, 6, 15), date(2024, 9, 8), date(2024, 12, 31))


def need_problems(chain: Chain, resolver: NeedResolver) -> Iterator[Problem]:
    """Yield a problem for each such need. One that names an invalid chain has none, since that has its own report."""
    for index, need in enumerate(chain.spec.needs):
        try:
            other = chain if need.is_on(chain.name) else resolver.planner.find_chain(need.chain)
        except InvalidDefinition:
            continue
        except BadInput as error:
            yield _problem(chain, index, ["chain"], str(error), "missing-chain")
            continue
        try:
            bound = resolver.bind(chain, index)
            mistakes = list(_param_mistakes(bound)) or list(_match_mistakes(bound, resolver))
        except BadInput as error:
            yield _problem(
                chain, index, ["chain"], str(error), "invalid" if other.date_param else "no-business-date"
            )
        else:
            yield from (_problem(chain, index, path, message, "bad-need") for path, message in mistakes)


def _problem(chain: Chain, index: int, path: Path, message: str, code: str) -> Problem:
    return Problem(need_position(chain, index, path), message, code)


def _param_mistakes(bound: BoundNeed) -> Iterator[tuple[Path, str]]:
    other, further = bound.other, further_param_names(bound.other)
    for name, text in bound.need.params.items():
        path = ["params", name]
        if name == other.date_param:
            yield path, f"'{name}' is the business date of {other.name}. Give it as the need's 'date'."
        elif name in other.spec.params and name not in further:
            yield path, f"'{name}' does not tell the instances of {other.name} apart. Remove it."
        elif name not in further:
            yield (
                path,
                f"{other.name} has no parameter '{name}'. {suggest(name, further, 'further parameters')}",
            )
        elif not templates.is_template(text):
            try:
                other.spec.params[name].read(text)
            except ValueError as error:
                yield path, str(error)


def _match_mistakes(bound: BoundNeed, resolver: NeedResolver) -> Iterator[tuple[Path, str]]:
    chain, need, other, planner = bound.chain, bound.need, bound.other, resolver.planner
    constants = wanted_params(other, need, {}, only_known=True)
    plans = planner.job_plans(other, constants)
    if not plans:
        known = [
            ", ".join(f"{n}={text}" for n, text in plan.params.fixed) for plan in planner.job_plans(other)
        ]
        message = f"no job of {other.name} has these parameters, so this need can match nothing."
        yield ["params"], f"{message} Its jobs have: {listing(list(dict.fromkeys(known)))}."
        return
    given = {*need.params, *further_param_names(chain), chain.date_param}
    if all(lacking := [[name for name in plan.params.unknown if name not in given] for plan in plans]):
        name = lacking[0][0]
        message = (
            f"no job plans the values of '{name}' in {other.name}, so it is unclear which instances are needed."
            f" Write params: {{{name}: VALUE}} here, or mark it 'identifying: false' in {other.file}."
        )
        yield ["chain"], message
    dates = planner.planned_dates(other, constants)
    if need.uses_planned_dates and dates is None:
        yield ["date"], bound.unknown_dates_message
    elif need.date not in DATE_WORDS and (mistake := _template_mistake(bound, resolver)):
        yield ["date"], mistake


def _template_mistake(bound: BoundNeed, resolver: NeedResolver) -> str | None:
    """Return why the need's templates give no date, or no span, on any of the sample dates."""
    chain, mistakes = bound.chain, []
    params = JobParams(chain, next(iter(chain.spec.jobs.values()), None))
    if params.unknown or params.vary_by_firing:
        return None
    for day in _SAMPLE_DATES:
        instance = InstanceRef(chain.name, day, params.on_date(day))
        try:
            first, last = bound.date_range(instance, resolver.planner.planned_dates(bound.other))
        except BadInput as error:
            mistakes.append(str(error))
            continue
        if first <= last:
            return None
        mistakes.append(f"'from' is after 'to', so this can match nothing: {first} and {last}, on {day}.")
    return mistakes[0]
