"""Files, frames and arrays as typed columns."""
