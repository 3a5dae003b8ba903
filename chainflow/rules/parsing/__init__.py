"""Parse the text of rules into the syntax tree of `rules.syntax`."""
