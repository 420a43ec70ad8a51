"""Engines map a function over blocks of rows and merge the results in order."""
