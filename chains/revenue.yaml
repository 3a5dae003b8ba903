# The transform of the example estate, which docs/estate.md walks through.
# Try:  write `- fx_rates` for the second need, and see what `chainflow validate` says.
description: Convert a day's orders into euros.
owner: finance
tags: [daily]

needs:
  - shop_orders                       # of the same day
  - {chain: fx_rates, date: latest}   # Friday's, on a Sunday

steps:
  convert: {program: estate, python: "revenue:convert", timeout: 1h}

rules: |
  TRUE              -> START convert
  convert COMPLETED -> END convert.ERROR_CODE

jobs:
  revenue_daily: {schedule: "FREQ=DAILY;BYHOUR=2", start: 2026-02-27}
