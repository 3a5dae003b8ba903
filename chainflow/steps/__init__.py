"""Perform the work of steps. This code runs in their own processes, never in a driver."""
