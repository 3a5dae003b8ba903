"""These modules read a table or a query page by page, in the order of a key."""
