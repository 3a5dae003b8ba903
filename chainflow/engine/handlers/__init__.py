"""Carry out steps, each by the handler that its kind names."""
