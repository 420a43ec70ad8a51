"""Minimizers. They never know where the rows live."""
