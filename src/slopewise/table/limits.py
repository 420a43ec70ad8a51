"""Limits set well above real use, so that a wrong file is refused quickly instead of filling memory."""

# Of a file or frame. Arrays and sparse matrices may be wider.
MAX_COLUMNS = 100_000
# Of one line of a text file.
MAX_LINE_BYTES = 16 * 2**20
# Of one categorical column.
MAX_LEVELS = 2_000_000
MAX_CLASSES = 10_000
MAX_MODEL_BYTES = 2**30
# Of a gzip file once unpacked, which happens in memory.
MAX_UNPACKED_BYTES = 8 * 2**30
