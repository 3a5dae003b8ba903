"""Draw a few chains with calendars and needs, and write their files."""

import json
from dataclasses import dataclass, field
from datetime import date, timedelta

DAYS = 8
WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")


@dataclass
class Need:
    chain: str
    date: str
    skips: bool = False


@dataclass
class ChainSpec:
    name: str
    # None if its job has `trigger: needs`.
    weekdays: set | None
    hour: int
    needs: list = field(default_factory=list)
    is_enabled: bool = True
    is_serial: bool = False
    allows_overlap: bool = False
    pays_once: bool = False
    reruns: bool = False
    # The dates that it is planned for.
    dates: list = field(default_factory=list)


def first_day(year):
    """A Thursday whose days cross into another week and another month."""
    ends = (date(year, month, 1) - timedelta(days) for month in range(2, 13) for days in (3, 4, 5))
    return next(day for day in ends if day.weekday() == 3)


def draw(random, first):
    """Each chain needs only those before it, and perhaps its own previous date."""
    days, chains = [first + timedelta(n) for n in range(DAYS)], {}
    size = random.randint(4, 6)
    while len(chains) < size:
        chain = ChainSpec(
            f"c{len(chains)}", set(random.sample(range(7), random.choice([4, 5, 7, 7]))), random.randrange(24)
        )
        others = random.sample(list(chains), min(len(chains), random.choice([0, 1, 1, 2, 2, 2, 3])))
        for other in others:
            wanted = random.choice(["same"] * 5 + ["latest", "latest", "previous", "week", "month"])
            chain.needs.append(Need(other, wanted, skips=random.random() < 0.4))
        required = [chains[need.chain] for need in chain.needs if need.date == "same" and not need.skips]
        if required and random.random() < 0.6:
            chain.weekdays = None
            chain.dates = [day for day in days if all(day in other.dates for other in required)]
        else:
            chain.dates = [day for day in days if day.weekday() in chain.weekdays]
            chain.is_enabled = random.random() < 0.85
        if random.random() < 0.25:
            chain.needs.append(Need(chain.name, "previous"))
        if chain.needs:
            chain.is_serial, chain.reruns = random.random() < 0.15, random.random() < 0.3
            chain.pays_once = random.random() < 0.2
        chain.allows_overlap = random.random() < 0.4
        if chain.dates:
            chains[chain.name] = chain
    return chains


def write(project, chains, first):
    """A run ends as the event that has its id for a key says, so that it needs no process."""
    project.write("chainflow.yaml", "timezone: UTC")
    for chain in chains.values():
        job = {"enabled": chain.is_enabled, "overlap": "allow" if chain.allows_overlap else "wait"}
        if chain.weekdays is None:
            job["trigger"] = "needs"
        else:
            weekdays = ",".join(WEEKDAYS[day] for day in sorted(chain.weekdays))
            job |= {"schedule": f"0 {chain.hour} * * {weekdays}", "catch_up": "all"}
            job |= {"start": str(first), "end": str(first + timedelta(DAYS - 1))}
        waits = {
            name: {"wait": {"event": name, "key": "{{ run.id }}"}} for name in ("succeed", "fail", "pay")
        }
        document = {
            "params": {"day": {"type": "date", "default": "{{ planned.date() }}"}},
            "serial": chain.is_serial,
            "steps": {
                "succeed": waits["succeed"],
                "fail": waits["fail"] | {"on_restart": "rerun"},
                "pay": waits["pay"] | {"once": chain.pays_once},
            },
            "rules": [
                "TRUE -> START succeed, fail",
                "succeed SUCCEEDED -> START pay",
                "pay SUCCEEDED -> END",
                "fail COMPLETED OR succeed FAILED OR pay FAILED -> END 1",
                "OTHERWISE -> END 1",
            ],
            "jobs": {f"{chain.name}_job": job},
        }
        if chain.needs:
            document["on_stale"] = "rerun" if chain.reruns else "keep"
            document["needs"] = [
                {"chain": need.chain, "date": need.date} | ({"if_unplanned": "skip"} if need.skips else {})
                for need in chain.needs
            ]
        project.chain(json.dumps(document, indent=1), chain.name)
