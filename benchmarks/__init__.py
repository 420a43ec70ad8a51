"""Races between slopewise and its peers: `python -m benchmarks --help`."""
