# What the chains of this workspace share. ${NAME} reads the environment, for secrets.
chains: ["chains/**/*.yaml"]
connections:
  dwh: sqlite:///data/dwh.db

# The rest is for the example estate. To see what a chain makes of it: chainflow render revenue --profile prod
vars:
  estate_data: data/estate
defaults:
  chain:
    params:
      day: {type: date, default: "{{ planned.date() | add_days(-1) }}"}
  job: {timezone: Europe/Berlin}
programs:
  estate: {env: {ESTATE_DATA: "{{ vars.estate_data }}"}, timeout: 10m, rehearse: safe}
profiles:
  dev:
    vars: {estate_data: data/dev/estate}
    connections: {dwh: sqlite:///data/dev/dwh.db}
    defaults: {job: {enabled: false}}
  prod:
    vars: {estate_data: data/prod/estate}
    connections: {dwh: sqlite:///data/prod/dwh.db}
    defaults: {step: {retries: 1}}
