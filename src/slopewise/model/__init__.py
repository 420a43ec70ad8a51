"""The fitted record, scoring with it, and its file."""
