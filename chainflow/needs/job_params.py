"""Tell what each of a job's parameters depends on, and work out those that can be known before it fires."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import date, datetime

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.definitions.params import Value, written
from chainflow.needs.instances import FurtherParams, further_param_names

_TIME_OF_DAY = re.compile(r"\bplanned\b(?!\.date\(\))")
_DATE_OF_PLANNED = re.compile(
    r"""\{\{\s*(?:planned|\(\s*planned(?P<filters>[^{}]*)\))"""
    r"""\.(?:date\(\)(?:\.isoformat\(\))?|strftime\((['"])%Y-%m-%d\2\))\s*\}\}"""
)


class JobParams:
    """These are the parameters that a job gives its chain or, with no job, the chain's defaults."""

    def __init__(self, chain: Chain, job: Job | None) -> None:
        self._declared, self._date_param = chain.spec.params, str(chain.date_param)
        self._further = further_param_names(chain)
        given = job.params if job else {}
        texts = {name: given.get(name, param.default) for name, param in self._declared.items()}
        self._texts = {name: text for name, text in texts.items() if text is not None}
        # Only a schedule says beforehand what `planned` will be.
        time = ["planned"] if job and job.schedule else []
        by_date, by_time = self._known_given([self._date_param]), self._known_given([self._date_param, *time])
        # The further parameters that only a trigger or a person can give.
        self.unknown = [name for name in self._further if name not in by_time]
        # Some further parameter differs between firings for one date, as the hour does.
        self.vary_by_firing = any(name in by_time and name not in by_date for name in self._further)
        # The further parameters that are the same in every firing.
        self.fixed = self._further_of(self._values({})) if self._further else ()

    @property
    def key(self) -> tuple[object, ...]:
        """Return something that is equal for two jobs if they give the same values at each time."""
        declared = tuple((name, param.type, param.identifying) for name, param in self._declared.items())
        return self._date_param, declared, tuple(self._texts.items())

    @property
    def date_template(self) -> str:
        return self._texts.get(self._date_param, "")

    @property
    def date_shift(self) -> Callable[[date], date] | None:
        """Return the business date as a function of the firing's day, if its template is that simple."""
        text = self.date_template
        if spelled_otherwise := _DATE_OF_PLANNED.fullmatch(text.strip()):
            text = f"{{{{ planned.date(){spelled_otherwise['filters'] or ''} }}}}"
        return templates.date_function(text, "planned.date()")

    @property
    def use_time_of_day(self) -> bool:
        return any(_TIME_OF_DAY.search(text) for text in self._texts.values())

    @property
    def are_fixed(self) -> bool:
        """Tell whether every firing has the same further parameters, apart from those that are unknown."""
        return len(self.fixed) + len(self.unknown) == len(self._further)

    def on_date(self, day: date) -> FurtherParams:
        """Return the further parameters that the business date alone decides."""
        return self.fixed if self.are_fixed else self._further_of(self._values({self._date_param: day}))

    def at_time(self, planned: datetime) -> tuple[date, FurtherParams] | None:
        """Return the business date and the further parameters of a firing, or None if it would be refused."""
        values = self._values({"planned": planned}, planned)
        day, further = values.get(self._date_param), self._further_of(values)
        return (day, further) if isinstance(day, date) and len(further) == len(self._further) else None

    def _known_given(self, names: Collection[str]) -> set[str]:
        known = set(names)
        for name, text in self._texts.items():
            if templates.names_used(text) <= known:
                known.add(name)
        return known

    def _values(self, given: Mapping[str, Value], planned: datetime | None = None) -> dict[str, Value]:
        values = dict(given)
        for name, text in self._texts.items():
            if name not in values and templates.names_used(text) <= values.keys():
                with suppress(ValueError, templates.RenderError):  # The job's own checks report this.
                    values[name] = self._declared[name].read(templates.render(text, values), planned)
        return values

    def _further_of(self, values: Mapping[str, Value]) -> FurtherParams:
        return tuple((name, written(values[name])) for name in self._further if name in values)
