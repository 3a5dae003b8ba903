"""Drive runs: the loop, its transactions, and which process owns a run."""
