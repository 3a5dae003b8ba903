"""The least that a restartable load must do, with no checks: with_copy.py URL FILE SIZE.

It parses the next chunk in a thread, copies each into `sales`, and commits it with a checkpoint.
"""

import csv
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psycopg

url, name, size = sys.argv[1], sys.argv[2], int(sys.argv[3])

with psycopg.connect(url) as connection, open(name, newline="") as file, ThreadPoolExecutor(1) as thread:
    reader = csv.reader(file)
    next(reader)

    def read() -> str:
        return "".join(["\t".join(row) + "\n" for row in islice(reader, size)])

    connection.execute("CREATE TABLE IF NOT EXISTS progress AS SELECT 0 AS chunks")
    ahead = thread.submit(read)
    while text := ahead.result():
        with connection.cursor().copy("COPY sales FROM STDIN") as copy:
            copy.write(text)
            ahead = thread.submit(read)
        connection.execute("UPDATE progress SET chunks = chunks + 1")
        connection.commit()
