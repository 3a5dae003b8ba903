"""Open the files that readers read, and stage and publish those that writers write."""
