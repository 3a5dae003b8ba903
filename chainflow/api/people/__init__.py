"""These use cases give out personal tokens, and keep the sessions of those who sign in."""
