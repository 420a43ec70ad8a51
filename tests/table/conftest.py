import math

import pytest


@pytest.fixture(scope="session")
def cells():
    """A typed column as a plain list, with None where missing."""

    def cells(column):
        if column.type.kind == "text":
            return [column.levels[code] if code >= 0 else None for code in column.values]
        return [None if math.isnan(value) else value for value in column.values.tolist()]

    return cells


@pytest.fixture(scope="session")
def contents(cells):
    """A whole table as plain lists, by column name."""
    return lambda table: {name: cells(table.column(name)) for name in table.names}
