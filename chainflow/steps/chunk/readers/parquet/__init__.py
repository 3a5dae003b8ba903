"""These modules read Parquet files, with the extra `parquet`."""
