"""These modules hold what differs between SQLite and PostgreSQL."""
