"""Files."""
import sys, polars as pl
from slopewise.table.frames import FrameTable
def read_table(source, *, na=(), encoding=None, separator=None, decimal=None, header=None, sheet=None, expected=()):
    data = sys.stdin.buffer.read() if source == "-" else open(source, "rb").read()
    if data[:4] == b"PAR1":
        return FrameTable(pl.read_parquet(data))
    named = data.lstrip(b'"')[:1].isalpha() if header is None else header
    df = pl.read_csv(data, has_header=named, null_values=["NA", *na], infer_schema_length=None)
    if not named:
        df.columns = [f"x{i + 1}" for i in range(df.width)]
    table = FrameTable(df); table.named = named
    return table
