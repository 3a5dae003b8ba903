"""Check a chain for mistakes other than stalls, and for the properties that it declares."""
