"""Define the functions that `chainflow` exports. Each loads its use case when called, as a command does."""
