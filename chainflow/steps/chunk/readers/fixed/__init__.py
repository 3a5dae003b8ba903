"""These modules read fixed-width records."""
