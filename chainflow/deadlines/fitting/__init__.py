"""Fit models to past measurements: how they change with the date, and how a duration grows with volume."""
