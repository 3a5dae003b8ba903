"""The store keeps chainflow's own state, in SQLite or PostgreSQL."""
