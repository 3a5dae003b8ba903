"""The use cases, which the command line, the web and Python callers share, live here."""
