"""The maximum of the likelihood, and what takes its place when there is none."""
