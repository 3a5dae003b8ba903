"""Open a run, or refuse to."""
