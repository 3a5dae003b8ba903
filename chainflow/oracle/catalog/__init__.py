"""Build the catalog of Scheduler objects, from a script's calls or from an export of the database's views."""
