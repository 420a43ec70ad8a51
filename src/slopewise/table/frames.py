"""pandas, polars and Arrow tables."""
import numpy as np, polars as pl
from slopewise.table.base import *
class FrameTable(Table):
    def __init__(self, df):
        self.df = df; self.names = df.columns; self.n_rows = df.height
    def column(self, name, stored=None, *, as_category=False):
        s = self.df[name]
        if s.dtype == pl.Boolean:
            return Column(name, CellType("boolean"), s.cast(pl.Float64).to_numpy())
        if s.dtype.is_numeric() and not (stored and stored.kind == "text"):
            return Column(name, CellType("number"), s.cast(pl.Float64).to_numpy())
        s = s.cast(pl.String); lv = s.drop_nulls().unique().sort()
        return Column(name, CellType("text"), s.cast(pl.Enum(lv)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy(), tuple(lv))
def from_frame(frame, *, na=(), decimal=None):
    return FrameTable(frame.lazy().collect() if isinstance(frame, pl.DataFrame | pl.LazyFrame) else pl.DataFrame(frame))
