"""Translate the catalog into chain files and settings."""
