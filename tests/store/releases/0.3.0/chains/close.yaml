params: {day: {type: date, default: "{{ planned.date() }}"}}
notify: {failed: ops}
deadline: {within: 3650d, to: ops}
steps:
  approve: {wait: {event: approved, key: "{{ day }}"}, timeout: 1m}
  pay: {program: note, once: true}
  rate:
    shell: echo "rate.$CHAINFLOW_PARTITION" >> ran; test ! -e "fail.$CHAINFLOW_PARTITION"
    partition: {values: [north, south]}
  book: {chain: book}
rules: |
  TRUE -> START approve
  approve SUCCEEDED -> START pay
  pay SUCCEEDED -> START rate
  rate SUCCEEDED -> START book
  book SUCCEEDED -> END
  OTHERWISE -> END 1
jobs:
  month_end: {schedule: "FREQ=MONTHLY;BYMONTHDAY=-1;EXCLUDE=bavaria"}
