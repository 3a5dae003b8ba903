steps:
  create: {sql_file: bank.sql, connection: db}
  rows:
    chunk:
      read: {fixed: bank.txt, columns: {id: 1-2, amount: 3-7}, trailer: 'T(?P<total>.+)'}
      write:
        - {table: payments, connection: db}
        - {sql: "UPDATE balance SET payments = payments + 1 WHERE :id > ''", connection: db}
      expect: {rows: 5, sum: {amount: "{{ trailer.total }}"}}
      size: 2
rules: [TRUE -> START create, create SUCCEEDED -> START rows, rows SUCCEEDED -> END, OTHERWISE -> END 1]
