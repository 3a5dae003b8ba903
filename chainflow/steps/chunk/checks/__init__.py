"""These modules check a whole load: its control totals, and its share of bad items."""
