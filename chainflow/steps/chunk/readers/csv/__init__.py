"""These modules detect the layout of a CSV file and read its rows."""
