"""Decide what a restart keeps and redoes. Nothing here reads a clock or the store."""
