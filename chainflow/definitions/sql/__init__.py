"""Read a user's SQL as text: its tokens, statements and parameters, in each dialect."""
