timezone: Europe/Berlin
connections: {db: "sqlite:///data.db"}
channels: {ops: "json://127.0.0.1:${OPS_PORT}"}
calendars: {bavaria: {holidays: DE-BY}}
pools: {one: 1}
vars: {desk: north}
defaults: {step: {stop_grace: 5s}}
people:
  first_checker: {role: viewer, groups: [finance]}
  second_checker: {role: viewer, groups: [finance]}
programs: {note: {shell: 'echo "$CHAINFLOW_CHAIN.$CHAINFLOW_STEP" >> ran', pool: one}}
