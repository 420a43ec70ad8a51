"""Output."""
import sys, polars as pl
def check_output_path(out): pass
def write_table(table, keep, added, out):
    df = pl.DataFrame([*(table.df[k] for k in keep), *(pl.Series(k, list(v)) for k, v in added.items())])
    df.write_csv(out or sys.stdout)
