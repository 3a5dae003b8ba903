"""Analyse a chain without running it: prove that every run ends, or show one that stalls.

`verdict.prove` gives the verdict alone, and `validate.analyse_chain` all the findings.
"""
