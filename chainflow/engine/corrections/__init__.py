"""Work out a correction, which is a set of instances to run or redo together, and queue it in one transaction."""
