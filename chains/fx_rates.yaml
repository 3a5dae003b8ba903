# A feed of the example estate, which docs/estate.md walks through. There are no rates at weekends or on holidays.
description: Fetch a day's exchange rates.
owner: feeds
tags: [daily]

params:
  day: {type: date, default: "{{ planned.date() }}"}
  usd: {type: float, default: 1.10, identifying: false, description: Dollars to the euro. Change it to correct a day.}
  fail: {type: bool, default: false, identifying: false, description: Make `fetch` fail on purpose.}

steps:
  fetch: {program: estate, python: "revenue:fetch_rates"}

rules: |
  TRUE            -> START fetch
  fetch COMPLETED -> END fetch.ERROR_CODE

jobs:
  fx_rates_daily:
    schedule: FREQ=DAILY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=holidays:ECB;BYHOUR=17
    start: 2026-02-26
