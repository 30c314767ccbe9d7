"""The package's warnings."""

import os
import sys
import warnings

from resident._text import printable_line

_PACKAGE = os.path.dirname(__file__) + os.sep
_given: set[str] = set()


class UntrackedInputWarning(UserWarning):
    """A builder without a key read something whose changes Resident cannot see."""


class RawBytesWarning(UserWarning):
    """A file in a format that Resident does not parse, such as Parquet, was opened as raw bytes."""


class PrivateLoadWarning(UserWarning):
    """A process had to run the builder, although it then got the shared weights."""


class PrivateTensorWarning(UserWarning):
    """Part of a model cannot be shared, so each process has its own copy of that part."""


def warn(message: str, category: type[Warning]) -> None:
    """Issues a warning that points at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_line(message), category, stacklevel=level)


def warn_once(message: str, category: type[Warning]) -> None:
    if message not in _given:
        _given.add(message)
        warn(message, category)
