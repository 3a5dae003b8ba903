"""One run as a state machine. Nothing here reads a clock or the store."""
