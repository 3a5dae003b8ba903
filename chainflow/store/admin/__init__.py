"""Upkeep of the store: backups, purging, and the roles of its users."""
