"""From options and a table to a fitted record."""
