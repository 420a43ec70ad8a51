"""Gradient descent, and the verdict on its run."""
