"""Run a user's SQL: the scripts of `sql` steps, and the subqueries of rules."""
