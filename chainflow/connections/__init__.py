"""These modules reach users' databases, and read the secrets in their URLs."""
