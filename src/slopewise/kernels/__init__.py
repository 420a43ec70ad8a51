"""Compiled loops. Importing any of them loads Numba, so each is imported where it is first needed."""
