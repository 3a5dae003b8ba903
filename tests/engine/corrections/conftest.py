import shlex

import pytest

from tests.needs.workspaces import DAILY, write_chain

ONCE = "{run: 'true', once: true}"


def span(first, last):
    return "--from", f"2020-03-{first:02}", "--to", f"2020-03-{last:02}"


def by_instance(result, key):
    """One key of each instance in a correction's JSON, by a name like "left 1"."""
    return {f"{each['chain']} {int(each['date'][-2:])}": each[key] for each in result["correction"]}


def stale(estate):
    return {each["chain"]: each["instances"] for each in estate.project.json("status")["stale"]}


def command_after(words, text):
    """The arguments of the command that is printed after these words."""
    return shlex.split(text.partition(words)[2].partition("chainflow ")[2].splitlines()[0])


def pays_once(estate, name, head):
    write_chain(estate.project, name, head, DAILY, step=ONCE)


@pytest.fixture
def diamond(estate):
    """It has succeeded for the first of March, as runs 1 to 4."""
    estate.chain("ingest", job=DAILY)
    estate.chain("left", "needs: [ingest]", DAILY)
    estate.chain("right", "needs: [ingest]", DAILY)
    estate.chain("report", "needs: [left, right]\nnotify: {stale: ops}", "trigger: needs")
    estate.project.cli("backfill", "report", *span(1, 1), "--upstream")
    return estate
