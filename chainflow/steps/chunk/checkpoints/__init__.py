"""These modules store a chunk step's checkpoint and decide whether an attempt may resume from it."""
