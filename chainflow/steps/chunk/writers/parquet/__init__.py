"""These modules write Parquet files, with the extra `parquet`."""
