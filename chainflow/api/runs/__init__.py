"""Start runs, control them, and report on them."""
