"""Opening a file, and the formats that are not delimited text."""
