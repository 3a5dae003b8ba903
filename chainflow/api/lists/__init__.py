"""Search, filter and page the lists of chains, jobs, runs and steps."""
