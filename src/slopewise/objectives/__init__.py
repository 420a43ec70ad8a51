"""A loss and a penalty, summed over an engine."""
