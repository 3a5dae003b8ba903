"""Lay out chains by business dates, and say what is amiss."""
