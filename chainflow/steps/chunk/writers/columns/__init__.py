"""These modules convert values to a form that a table's column stores unaltered, or refuse them."""
