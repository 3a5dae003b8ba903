"""Encode the runs of a chain as an SMT formula, and solve it. Start reading at `run`."""
