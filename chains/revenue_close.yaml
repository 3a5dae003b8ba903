# The month-end close of the example estate, which docs/estate.md walks through.
description: Book a month's revenue, once every day of it is there.

params:
  day: {type: date, default: "{{ planned.date() | month_start | add_days(-1) }}", description: The month's last.}

needs:
  - {chain: revenue, date: month, timeout: 2d}

steps:
  book: {python: "revenue:close_month", timeout: 10m, rehearse: safe}

rules: |
  TRUE           -> START book
  book COMPLETED -> END book.ERROR_CODE

jobs:
  revenue_close_monthly: {schedule: "FREQ=MONTHLY;BYMONTHDAY=1;BYHOUR=8", timezone: Europe/Berlin, start: 2026-03-01}
