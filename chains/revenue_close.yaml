# The month-end close of the example estate, which docs/estate.md walks through.
description: Book a month's revenue, once every day of it is there.
owner: finance
tags: [month-end]

params:
  day: {type: date, default: "{{ planned.date() | month_start | add_days(-1) }}", description: The month's last.}

needs:
  - {chain: revenue, date: month, timeout: 2d}

steps:
  book: {program: estate, python: "revenue:close_month"}

rules: |
  TRUE           -> START book
  book COMPLETED -> END book.ERROR_CODE

jobs:
  revenue_close_monthly: {schedule: "FREQ=MONTHLY;BYMONTHDAY=1;BYHOUR=8", start: 2026-03-01}
