"""Describe, enable and backfill jobs."""
