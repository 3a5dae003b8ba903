"""Draw chains and charts. Everything here turns data into text, and does no I/O."""
