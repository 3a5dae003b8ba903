# A feed of the example estate, which docs/estate.md walks through. The shop sells on every day of the year.
description: Fetch a day's orders from the shop.
owner: feeds
tags: [daily]

steps:
  fetch: {program: estate, python: "revenue:fetch_orders", timeout: 30m, retries: 2}

rules: |
  TRUE            -> START fetch
  fetch COMPLETED -> END fetch.ERROR_CODE

jobs:
  shop_orders_daily: {schedule: "FREQ=DAILY;BYHOUR=1", start: 2026-02-27}
