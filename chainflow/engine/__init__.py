"""Open, drive, restart and recover runs."""
