"""These modules back up and purge the store, and manage the roles of its users."""
