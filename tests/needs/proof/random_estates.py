"""Make up small workspaces whose chains need one another, as plain data and as files."""

import json
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

# New York changes its clocks on 14 March, and Berlin on the 28th.
NOW = datetime(2027, 2, 24, 12, tzinfo=ZoneInfo("Europe/Berlin"))
TODAY, LAST = NOW.date(), date(2027, 4, 6)
HOLIDAYS = [date(2027, 3, 3), date(2027, 3, 26), date(2027, 3, 31), date(2027, 4, 8)]
WEEKDAY_NAMES = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]


@dataclass
class Job:
    # With no `weekdays`, it has `trigger: needs`.
    weekdays: tuple = ()
    month_day: int | None = None
    skips_holidays: bool = False
    hour: int = 0
    zone: str = "Europe/Berlin"
    # The business date lies this many days after the firing.
    shift: int = 0
    start: date | None = None
    end: date | None = None
    region: str | None = None
    deadline: dict | None = None


@dataclass
class Need:
    chain: str
    # A word, a number of days from our date, or two such numbers.
    date: object = "same"
    skip: bool = False
    region: str | None = None


@dataclass
class Chain:
    name: str
    jobs: list
    # The key `dates`.
    dates: Job | None = None
    needs: list = field(default_factory=list)
    serial: bool = False
    deadline: dict | None = None
    step_deadline: dict | None = None


def random_estate(random):
    names = [f"c{number}" for number in range(random.randint(2, 5))]
    chains = {}
    for name in names:
        chains[name] = _random_chain(random, name, list(chains.values()))
    for chain in chains.values():
        if random.random() < 0.25:
            _add_need_back(random, chain, [chains[name] for name in names[names.index(chain.name) :]])
    return chains


def _add_need_back(random, chain, candidates):
    """Give a chain a need on itself or on a later chain, which may close a circle."""
    other = random.choice(candidates)
    whens = ["previous", "previous", -1, 1, 3, (1, 2), (-3, -1)]
    if other is not chain:
        whens += ["latest", "same"] if chain.jobs[0].weekdays else ["latest"]
    chain.needs.append(Need(other.name, random.choice(whens), random.random() < 0.7))


def _random_chain(random, name, earlier):
    kind = random.choice(
        ["scheduled"] * 4 + ["two jobs", "regions"] + ["triggered", "triggered", "dated"] * bool(earlier)
    )
    jobs = [_random_job(random) for _ in range(2 if kind in ("two jobs", "regions") else 1)]
    chain = Chain(name, jobs, serial=random.random() < 0.2)
    if kind == "regions":
        jobs[0].region, jobs[1].region = "eu", "us"
    for other in random.sample(earlier, min(len(earlier), random.randint(1, 2))):
        when = random.choice(
            ["same", "same", "same", "latest", "previous", "week", "month", -1, 2, (-2, 0), (0, 1)]
        )
        region = random.choice([None, "us"]) if other.jobs[0].region else None
        chain.needs.append(Need(other.name, when, random.random() < 0.5, region))
    if kind in ("triggered", "dated"):
        chain.jobs = [Job(zone=jobs[0].zone, deadline=jobs[0].deadline)]
        if kind == "dated":
            chain.dates = Job(jobs[0].weekdays, jobs[0].month_day, jobs[0].skips_holidays)
        else:
            chain.needs[0].date = "same"
    chain.deadline, chain.step_deadline = _random_deadline(random, 0.4), _random_deadline(random, 0.15)
    return chain


def _random_job(random):
    def some_day(chance):
        return TODAY + timedelta(days=random.randint(-5, 45)) if random.random() < chance else None

    job = Job(
        weekdays=random.choice([tuple(range(7))] * 4 + [tuple(range(5))] * 2 + [(0,), (1, 3, 5)]),
        skips_holidays=random.random() < 0.25,
        hour=random.choice([0, 2, 2, 6, 7, 18, 23]),
        zone=random.choice(["Europe/Berlin", "Europe/Berlin", "America/New_York", "Asia/Tokyo"]),
        shift=random.choice([0, 0, 0, -1, -1, 1]),
        deadline=_random_deadline(random, 0.15),
    )
    if random.random() < 0.1:
        job.weekdays, job.month_day = tuple(range(7)), random.choice([1, 15, -1])
    elif random.random() < 0.5:
        job.start = some_day(0.3)
    else:
        job.end = some_day(0.2)
    return job


def _random_deadline(random, chance):
    if random.random() >= chance:
        return None
    return random.choice(
        [{"within": random.choice([1, 4, 5, 16, 30, 200])}, {"at": random.choice([2, 6, 7, 19])}]
    )


def write_estate(root, chains):
    (root / "chains").mkdir(parents=True)
    settings = {"timezone": "Europe/Berlin", "calendars": {"closed": list(map(str, HOLIDAYS))}}
    (root / "chainflow.yaml").write_text(json.dumps(settings))
    for chain in chains.values():
        keys = {
            "params": {"day": {"type": "date"}} | ({"region": {}} if chain.jobs[0].region else {}),
            "needs": list(map(_need_keys, chain.needs)),
            "serial": chain.serial,
            "dates": chain.dates and _schedule(chain.dates),
            "deadline": _deadline_keys(chain.deadline),
            "steps": {"s": _given(run="true", deadline=_deadline_keys(chain.step_deadline))},
            "rules": ["TRUE -> START s", "s COMPLETED -> END s.ERROR_CODE"],
            "jobs": {f"{chain.name}_{number}": _job_keys(job) for number, job in enumerate(chain.jobs)},
        }
        (root / "chains" / f"{chain.name}.yaml").write_text(json.dumps(_given(**keys), indent=1))


def _given(**keys):
    return {key: value for key, value in keys.items() if value}


def _schedule(job):
    if not job.skips_holidays and job.hour % 2 == 0:
        day = {None: "*", -1: "L"}.get(job.month_day, job.month_day)
        weekdays = "*" if job.month_day else ",".join(WEEKDAY_NAMES[each] for each in job.weekdays)
        return f"30 {job.hour} {day} * {weekdays}"
    days = (
        f"BYMONTHDAY={job.month_day}"
        if job.month_day
        else "BYDAY=" + ",".join(WEEKDAY_NAMES[each] for each in job.weekdays)
    )
    return f"FREQ=DAILY;{days};BYHOUR={job.hour};BYMINUTE=30" + ";EXCLUDE=closed" * job.skips_holidays


def _job_keys(job):
    common = _given(timezone=job.zone, deadline=_deadline_keys(job.deadline))
    if not job.weekdays:
        return {"trigger": "needs", **common}
    params = _given(day=f"{{{{ planned.date() | add_days({job.shift}) }}}}", region=job.region)
    return common | _given(
        schedule=_schedule(job),
        params=params,
        start=job.start and str(job.start),
        end=job.end and str(job.end),
    )


def _need_keys(need):
    def template(days):
        return f"{{{{ day | add_days({days}) }}}}"

    match need.date:
        case (first, last):
            when = {"from": template(first), "to": template(last)}
        case int(days):
            when = template(days)
        case word:
            when = word
    return _given(
        chain=need.chain, date=when, if_unplanned=need.skip and "skip", params=_given(region=need.region)
    )


def _deadline_keys(deadline):
    return deadline and (
        {"within": f"{deadline['within']}h"} if "within" in deadline else {"at": f"{deadline['at']}:30"}
    )
