"""This is the rule language: its syntax tree, its parser, and the function that decides what a run does next."""
