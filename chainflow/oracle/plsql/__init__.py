"""Parse and interpret PL/SQL scripts, far enough to list the calls that they make."""
