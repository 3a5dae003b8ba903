"""Print the results of use cases as text for people."""
