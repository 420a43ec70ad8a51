"""The summary's words on penalties and cross-validation."""

from slopewise.model.record import Record
from slopewise.output.layout import Section


def penalty_phrase(record: Record) -> str:
    assert record.penalty is not None
    return f"with a ridge penalty (alpha = {record.penalty.alpha:.4g})"


def selection_sections(record: Record) -> list[Section]:
    return []
