"""Load a CSV file with dlt and Arrow, its fastest way, into a table with no key: with_dlt.py URL FILE."""

import os
import sys
import tempfile

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

import dlt
import pyarrow
from pyarrow import csv

url, name = sys.argv[1:]
types = csv.ConvertOptions(column_types={"amount": pyarrow.decimal128(12, 2)})
with tempfile.TemporaryDirectory(dir=".") as folder:
    destination = dlt.destinations.postgres(url)
    pipeline = dlt.pipeline("sales", pipelines_dir=folder, destination=destination, dataset_name="dlt")
    batches = iter(csv.open_csv(name, convert_options=types))
    pipeline.run(batches, table_name="sales", loader_file_format="csv")
