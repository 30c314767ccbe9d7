"""The package's warnings."""

import os
import sys
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep
_given: set[str] = set()


class UntrackedInputWarning(UserWarning):
    """A builder without a key read something whose changes Resident cannot see."""


class PrivateLoadWarning(UserWarning):
    """A process had to run the builder, although it then got the shared weights."""


class PrivateTensorWarning(UserWarning):
    """A part of a model cannot be shared, so each process has a copy of that part."""


def warn(message: str, category: type[Warning]) -> None:
    """The warning points at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_once(message: str, category: type[Warning]) -> None:
    if message not in _given:
        _given.add(message)
        warn(message, category)
