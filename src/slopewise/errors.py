"""The error raised for bad input, and the warning that carries a finding."""


class InputError(ValueError):
    """Bad input. The message is one plain sentence that names the cause and the fix."""


class NoRowsError(InputError):
    """A table with no rows, which is no fault in one part of a larger table."""


class FindingWarning(UserWarning):
    """Something true of a fit or a prediction, raised where no summary is printed."""
