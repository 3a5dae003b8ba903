"""Export a random chain, import the script, and compare."""

import json
import random
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from chainflow import templates
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from chainflow.definitions.settings import read_settings
from chainflow.oracle.export.script import export
from chainflow.oracle.importer import read_sources
from chainflow.oracle.plsql.source import ScriptSource
from chainflow.oracle.translation.draft import verbatim
from chainflow.oracle.translation.yaml_text import as_yaml
from chainflow.rules.syntax import quoted

NAMES = ["load", "Check", "END", "start", "not", "x#1", "a$b", "two words", "größe", "o'neil", "a,b", "a.b", "7up", "x-y", "&x", "no"]  # fmt: skip
PIECES = ["'", "''", '"', "&x", "\n/\n", "\n", "\r\n", "--", "/*", "q'[", "]'", "; ", "\\", "é", "𝄞", "\u2028", "\t", "{{", "{%", "}}", ": ", "#", "-\n", "x" * 450, " ", "word"]  # fmt: skip
SQL = [
    "BEGIN p(q'[it's :x; ]', '&y');\nEND;",
    "UPDATE t SET a = 'x;\n/\n' -- why\n WHERE b = 1;\nDELETE FROM t",
]
SETTINGS = """
connections: {oracle: "oracle+oracledb://db"}
calendars: {closed: FREQ=YEARLY;BYDATE=1225}
programs: {shared: {run: [/bin/tidy, -v], description: Tidies.}}
"""


def text(rng):
    return "".join(["a", *rng.choices(PIECES, k=rng.randint(0, 6))])


def condition(rng, steps, as_sql, depth=2):
    if depth and rng.random() < 0.5:
        parts = [f"({condition(rng, steps, as_sql, depth - 1)})" for _ in range(rng.randint(2, 3))]
        return rng.choice([" AND ", " OR "]).join(parts)
    step = quoted(rng.choice(steps))
    word = rng.choice(["SUCCEEDED", "FAILED", "STOPPED", "COMPLETED"])
    tests = [
        "TRUE",
        f"{step} {word}",
        f"{step} NOT {word}",
        f"NOT ({step} ERROR_CODE IN (1, 20100))",
        f"{step} ERROR_CODE >= 3",
    ]
    facts = [
        f":{step}.state = 'RUNNING'",
        "EXISTS (SELECT 1 FROM t WHERE a = 'x -> y')",
        "TO_CHAR(SYSDATE, 'DD') != '01'",
    ]
    return rng.choice(tests + facts * as_sql)


def action(rng, steps):
    some = ", ".join(map(quoted, rng.sample(steps, rng.randint(1, len(steps)))))
    return rng.choice([f"START {some}", f"AFTER 26:00:05 START {some}", f"STOP {some}", "END", "END 20100", f"END {quoted(steps[0])}.ERROR_CODE"])  # fmt: skip


def step(rng):
    work = rng.choice(
        [
            {
                "run": ["/bin/x", *(verbatim(text(rng)) for _ in range(rng.randint(0, 2)))],
                "description": text(rng),
            },
            {"shell": text(rng).replace("{{", "")},
            {"sql": rng.choice(SQL), "connection": "oracle"},
            {"program": "shared"},
        ]
    )
    flags = rng.sample(["skip", "pause", "pause_before", "restart_on_recovery"], rng.randint(0, 2))
    return work | dict.fromkeys(flags, True) | rng.choice([{}, {"retries": 6, "retry_backoff": 10}])


def random_chain(rng):
    steps = rng.sample(NAMES, rng.randint(1, 5))
    rules = [
        f"{condition(rng, steps, rng.random() < 0.3)} -> {action(rng, steps)}"
        + rng.choice(["", "  # it's &so -> true"])
        for _ in range(rng.randint(1, 5))
    ]
    job = {
        "schedule": rng.choice(["FREQ=DAILY;BYHOUR=2", "FREQ=DAILY;EXCLUDE=closed"]),
        "timezone": "Asia/Tokyo",
        "enabled": False,
    }
    job |= rng.choice([{}, {"max_runs": 9, "max_failures": 2, "schedule_limit": "2d3h", "restarts": 6}])
    job |= rng.choice([{}, {"start": "2026-01-31 18:30", "end": "2030-01-01"}, {"description": text(rng)}])
    return {
        "chain": rng.choice(NAMES), "description": text(rng), "enabled": rng.random() < 0.8, "connection": "oracle",
        **rng.choice([{}, {"evaluation_interval": "90s"}, {"jobs": {"it's job": job}}]),
        "steps": {name: step(rng) for name in steps}, "rules": rules,
    }  # fmt: skip


def meaning(chain):
    steps = {
        name: step.model_dump(exclude={"run"})
        | {"run": [templates.render(word, {}) for word in step.run or ()]}
        for name, step in chain.steps.items()
    }
    rules = [(rule.condition, rule.action, rule.comment) for rule in chain.rule_set.rules]
    jobs = {name: vars(job) | {"schedule": job.schedule.text} for name, job in chain.spec.jobs.items()}
    return (
        chain.name,
        chain.spec.description,
        chain.spec.enabled,
        chain.spec.evaluation_interval,
        steps,
        rules,
        jobs,
    )


@pytest.mark.parametrize("seed", range(3))
def test_export_then_import_gives_the_same_chain(seed):
    rng, settings = random.Random(seed), read_settings(SETTINGS)
    for _ in range(25):
        original = read_chain(
            Document(json.dumps(random_chain(rng), ensure_ascii=False).replace("\u2028", "\\L"), "c.yaml"),
            settings,
        )
        script = export(original, settings, ZoneInfo("UTC"))
        # Twice over, as when it is run again.
        (found,) = read_sources([ScriptSource(script * 2, "c.sql")]).chains
        assert found.chain, (found.problems, found.unknowns, script)
        imported = read_chain(
            Document(as_yaml(found.draft.file), "c.yaml"), read_settings(as_yaml(found.draft.settings))
        )
        assert meaning(imported) == meaning(original), script
        lines = script.split("\n")
        assert all(before == "END;" for before, line in pairwise(lines) if line.strip() == "/")
        assert max(len(line.encode()) for line in lines) < 2499
