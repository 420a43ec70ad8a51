"""Cells of text to numbers, dates, booleans or levels."""
