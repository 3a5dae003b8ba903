"""Encode the runs of a chain as an SMT formula, and solve it.

Only this package declares variables and constraints; others combine its terms. Start reading at `run`.
"""
