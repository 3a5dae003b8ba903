"""Find and read the files of a workspace."""
