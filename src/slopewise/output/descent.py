"""The summary's words on gradient descent and networks."""

from slopewise.model.record import Record
from slopewise.output.layout import Section


def descent_phrase(record: Record) -> str:
    return "by gradient descent"


def descent_sections(record: Record) -> list[Section]:
    return []
