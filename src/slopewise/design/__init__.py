"""Columns as terms, and terms as blocks of rows."""
