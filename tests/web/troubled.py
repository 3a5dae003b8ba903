"""A workspace with long names, a history, and trouble of most kinds."""

from datetime import timedelta

from chainflow.protocols.environment import utc_now
from tests.deadlines.histories import DAY, record
from tests.needs.workspaces import write_chain

LONG = "customer_lifetime_value_by_region_and_channel"
GROWING = """
description: Copies the day's orders from the shop's database into the warehouse.
owner: data-platform
tags: [nightly, warehouse, tier-1]
deadline: {within: 3h}
steps: {extract_orders: {run: "true"}, load_warehouse: {run: "true"}}
rules:
  - TRUE -> START extract_orders
  - extract_orders COMPLETED -> START load_warehouse
  - load_warehouse COMPLETED -> END load_warehouse.ERROR_CODE
jobs: {orders_nightly: {schedule: "FREQ=DAILY;BYHOUR=1"}}
"""


def build_trouble(project, days=3):
    """Return the addresses of a page of each kind. Yesterday's rates have failed, and the day before is stale."""
    dates = [str(utc_now().date() - timedelta(days=n)) for n in range(days, 0, -1)]
    daily, step = f"schedule: '0 2 * * *', start: {dates[0]}", "{run: 'true', skip: true, takes: 40m}"
    project.write("chainflow.yaml", "timezone: UTC")
    write_chain(project, "fx_rates", "owner: treasury\ntags: [nightly]", daily, step=step)
    needs = f"needs: [fx_rates, {{chain: {LONG}, date: previous}}]"
    write_chain(project, LONG, f"{needs}\ndeadline: {{at: '06:00'}}", "trigger: needs", step=step)
    project.chain(GROWING, "orders")
    night = (
        {"extract_orders": (900 + 40 * n, 10**6 + 50_000 * n), "load_warehouse": 1800} for n in range(14)
    )
    record(project, *night, name="orders", until=utc_now() - DAY, every=DAY)

    def run(name, day, *options, code=0):
        return project.json("run", name, "-p", f"day={day}", *options, code=code)["run"]

    for day in dates[:-1]:
        run("fx_rates", day)
        stale = run(LONG, day)
    run("fx_rates", dates[-2], "--again")
    fails = "{run: 'echo {{ 1 // 0 }}', takes: 40m}"
    write_chain(project, "fx_rates", "owner: treasury\ntags: [nightly]", daily, step=fails)
    failed, waiting = run("fx_rates", dates[-1], code=1), run(LONG, dates[-1], "--detach")
    return [
        *("", "runs", "chains", "jobs", "grid", f"needs?date={dates[-1]}", "plan"),
        *("chains/orders", f"chains/{LONG}", "jobs/orders_nightly", f"jobs/{LONG}_job"),
        *(f"grid/{LONG}/{day}" for day in dates[-2:]),
        *(f"runs/{number}" for number in (stale, failed, waiting)),
        *(f"runs/{failed}/steps/s", f"runs/{failed}/restart", f"chains/{LONG}/run?p.day={dates[-1]}"),
        *(f"runs/{waiting}/waive", f"chains/{LONG}/backfill?from={dates[0]}&to={dates[-1]}&upstream=on"),
    ]
