"""The queries, one module for each subject. Each function works in a transaction that its caller holds."""
