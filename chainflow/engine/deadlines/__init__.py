"""Watch the deadlines of runs, and raise their alerts."""
