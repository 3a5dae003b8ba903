"""Serve pages and a JSON API over the use cases. `report` and what it imports need nothing of the extra `web`."""
