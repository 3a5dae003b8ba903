"""Prove that every planned run can start, by unrolling the needs over the planned dates."""
