"""Run or redo a set of instances together: `--downstream`, `--upstream` and `--stale`."""
