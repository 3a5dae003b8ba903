steps:
  check: {approve: {by: finance, count: 2, show: Pay 17.50 EUR, files: [bank.txt]}, timeout: 3650d}
  pay: {program: note, once: true}
rules: [TRUE -> START check, check SUCCEEDED -> START pay, pay SUCCEEDED -> END, OTHERWISE -> END 1]
