"""A `chunk` step reads, processes and writes items, with a commit and a checkpoint for each chunk."""
