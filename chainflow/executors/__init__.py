"""Run attempts in local processes, or queue them for workers, which do the same.

driver --- supervisor --- the step's program, or a host for Python steps

A supervisor runs no user code. It keeps the log, the timeout and the process tree of one attempt at a time,
and ends that tree the moment its driver is gone. Where it cannot, `supervisor_pool` and `kill_switches` step in.
"""
