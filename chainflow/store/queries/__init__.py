"""Each module holds the queries on one subject. A query runs in a transaction that its caller holds."""
