"""These modules write many rows to PostgreSQL in one statement, where that equals writing each in its own."""
