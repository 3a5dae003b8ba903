"""Check, draw, try out and convert chains."""
