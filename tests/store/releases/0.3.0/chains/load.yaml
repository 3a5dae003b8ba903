steps:
  create: {sql_file: create.sql, connection: db}
  rows: {chunk: {read: {csv: rows.csv, types: {id: int}}, write: {table: t, connection: db}, size: 2}}
rules: [TRUE -> START create, create SUCCEEDED -> START rows, rows SUCCEEDED -> END, OTHERWISE -> END 1]
