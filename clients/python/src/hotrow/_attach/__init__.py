"""Attached tables, through libhotrow: the only part of the package that needs compiled code."""
