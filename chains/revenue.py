"""The Python steps of the example estate. Each replaces its own date's file, so a redo does no harm.

The two feeds make their data up, where real ones would ask a shop and a bank.
"""

import csv
import os
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from pathlib import Path
from random import Random

from chainflow import StepContext, StepFailed

CENT = Decimal("0.01")


def fetch_orders(context: StepContext) -> None:
    day = context.params["day"]
    random = Random(day.toordinal())
    orders = [
        {"currency": random.choice(["EUR", "USD", "GBP"]), "amount": random.randrange(500, 50_000) * CENT}
        for _ in range(random.randrange(80, 120))
    ]
    write(context, file_of("orders", day), orders)


def fetch_rates(context: StepContext) -> None:
    if context.params["fail"]:
        raise StepFailed("failing on purpose, because fail=true", code=3)
    rates = {"EUR": 1, "GBP": 0.85, "USD": context.params["usd"]}
    rows = [{"currency": currency, "per_euro": rate} for currency, rate in rates.items()]
    write(context, file_of("rates", context.params["day"]), rows)


def convert(context: StepContext) -> None:
    """Sum the day's orders by currency, at the latest rates up to that day."""
    day = context.params["day"]
    latest = max((file for file in data().glob("rates/*.csv") if file.stem <= str(day)), default=None)
    if latest is None:
        raise StepFailed(f"there are no rates up to {day}")
    print(f"using the rates of {latest.stem}")
    orders, rows = read(context, file_of("orders", day)), []
    for rate in read(context, latest):
        amount = sum(Decimal(order["amount"]) for order in orders if order["currency"] == rate["currency"])
        rows.append(
            {"currency": rate["currency"], "euros": (amount / Decimal(rate["per_euro"])).quantize(CENT)}
        )
    write(context, file_of("revenue", day), rows)


def report(context: StepContext) -> None:
    day = context.params["day"]
    write(context, file_of("reports", day), [{"day": day, "euros": total(context, file_of("revenue", day))}])


def close_month(context: StepContext) -> None:
    month = f"{context.params['day']:%Y-%m}"
    days = sorted(data().glob(f"revenue/{month}-*.csv"))
    euros = sum(total(context, file) for file in days)
    write(context, file_of("ledger", month), [{"month": month, "days": len(days), "euros": euros}])


def total(context: StepContext, file: Path) -> Decimal:
    return sum((Decimal(row["euros"]) for row in read(context, file)), Decimal())


def data() -> Path:
    return Path(os.environ["ESTATE_DATA"])


def file_of(kind: str, period: date | str) -> Path:
    return data() / kind / f"{period}.csv"


def read(context: StepContext, file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8", newline="") as lines:
        rows = list(csv.DictReader(lines))
    context.counters["read"] += len(rows)
    return rows


def write(context: StepContext, file: Path, rows: Sequence[Mapping[str, object]]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8", newline="") as lines:
        writer = csv.DictWriter(lines, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    context.counters["write"] += len(rows)
    print(f"wrote {file}")
