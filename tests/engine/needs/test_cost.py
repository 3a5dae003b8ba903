"""Count SQLite's own instructions, which do not depend on the machine's load."""

from datetime import date, timedelta

from sqlalchemy import event
from sqlalchemy.pool import Pool

from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.store.queries import instances, runs
from chainflow.workspace.files import Workspace
from tests.needs.workspaces import DAILY


def add_runs(estate, name, days, *, succeeded):
    workspace = Workspace(estate.project.folder)
    chain, resolver = workspace.chain_named(name), workspace.need_resolver(lambda job: estate.now)
    with estate.store.write() as tx:
        for day in days:
            given = {"day": date(2000, 1, 1) + timedelta(days=day)}
            request = RunRequest(
                chain=chain, given=given, planned=estate.now, user="u", job=f"{name}_job", resolver=resolver
            )
            run = open_run(tx, prepare(tx, request, estate.now), estate.now)
            if succeeded:
                run.state, run.ended_at = "SUCCEEDED", estate.now
                runs.save(tx, run)
                instances.finish(tx, run.instance_id, "SUCCEEDED", success_run_id=run.id)


def test_a_success_and_a_poll_cost_the_same_however_many_runs_wait_or_are_over(estate):
    estate.chain("ingest", job=f"{DAILY}, enabled: false")
    estate.chain("transform", "needs: {chain: ingest, timeout: 9d}", f"{DAILY}, enabled: false")
    estate.chain(
        "report", "needs: [transform, {chain: report, date: previous}]\nserial: true", "trigger: needs"
    )
    instructions = []

    def count(connection, *_):
        connection.set_progress_handler(lambda: instructions.append(1), 10)

    def cost_of_a_day(day):
        estate.queue("transform", day)
        estate.queue("ingest", day)
        instructions.clear()
        estate.tick()
        cost = len(instructions)
        assert estate.runs("report")[-1] == (day, "SUCCEEDED")
        return cost

    estate.store.close()
    event.listen(Pool, "connect", count)
    try:
        *_, with_few = map(cost_of_a_day, (1, 2))
        add_runs(estate, "ingest", range(60), succeeded=True)
        add_runs(estate, "transform", range(60), succeeded=True)
        add_runs(estate, "transform", range(60, 200), succeeded=False)
        with_many = cost_of_a_day(3)
    finally:
        event.remove(Pool, "connect", count)
    assert 0 < with_many < 1.1 * with_few
