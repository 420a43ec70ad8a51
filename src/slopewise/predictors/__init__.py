"""Weights and a block of rows to scores."""
