"""Write small chains that have a business date, and ask about their needs."""

from datetime import UTC, date, datetime

import pytest

from chainflow.needs.instances import InstanceRef
from chainflow.workspace.files import Workspace

DAY = "day: {type: date, default: '{{ planned.date() }}'}"
RULES = "rules: ['TRUE -> START s', 's COMPLETED -> END s.ERROR_CODE']"
DAILY, WEEKDAYS = "schedule: '0 2 * * *'", "schedule: '0 18 * * MON-FRI'"
FIRST_SEEN = datetime(2026, 1, 1, tzinfo=UTC)


def write_chain(project, name, head="", job=None, params="", step="{run: 'true', skip: true}", day=DAY):
    """The first line is `head`. `job` gives the keys of the job NAME_job."""
    jobs = f"jobs: {{{name}_job: {{{job}}}}}" if job else ""
    if not (project.root / "chainflow.yaml").exists():
        project.write("chainflow.yaml", "timezone: Europe/Berlin\ncalendars: {bavaria: {holidays: DE-BY}}")
    declared = ", ".join(filter(None, [day, params]))
    project.write(
        f"chains/{name}.yaml", f"{head or '#'}\nparams: {{{declared}}}\nsteps: {{s: {step}}}\n{RULES}\n{jobs}"
    )


def resolver_of(project):
    return Workspace(project.folder).need_resolver(lambda job: FIRST_SEEN)


def planned(project, name, first, last):
    planner = resolver_of(project).planner
    dates = planner.planned_dates(planner.find_chain(name))
    return dates and [str(day) for day in dates.between(date.fromisoformat(first), date.fromisoformat(last))]


def resolved(project, name, day, **params):
    """What the chain's first need requires, and whether that is planned."""
    resolver = resolver_of(project)
    instance = InstanceRef(name, date.fromisoformat(day), tuple(params.items()))
    found = resolver.bind(resolver.planner.find_chain(name), 0).resolve(instance)
    return [str(each) for each in found.instances], found.is_planned


on_both_stores = pytest.mark.parametrize("estate", ["sqlite", "postgres"], indirect=True)
