"""The scheduler fires jobs at their planned times and on their triggers, and drives their runs."""
