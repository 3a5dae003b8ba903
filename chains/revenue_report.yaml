# The report of the example estate, which docs/estate.md walks through.
description: Report a day's revenue, by six the next morning.
owner: finance
tags: [daily]

needs: [revenue]

# To be told of a miss, add a channel to chainflow.yaml, and name it here with `to`.
deadline: {at: "06:00"}

steps:
  write: {program: estate, python: "revenue:report"}

rules: |
  TRUE            -> START write
  write COMPLETED -> END write.ERROR_CODE

jobs:
  # It has no schedule: it fires as soon as `revenue` has succeeded for a day.
  revenue_report_daily: {trigger: needs}
