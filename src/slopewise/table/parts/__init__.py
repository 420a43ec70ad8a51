"""A table that is read a piece at a time."""
