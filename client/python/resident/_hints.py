"""Hints that tell the server about a process's needs."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass

_MAX_MILLISECONDS = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class Hints:
    """How a request competes for memory and copy workers when they are scarce.

    Attributes:
        priority: Higher is loaded sooner and evicted later. Zero means the dataset's own.
        deadline: Seconds that the request may wait for memory. By default it raises MemoryError at
            once.
        private_bytes: Memory that this process is about to allocate for itself on the same device.
            The server frees that much first, and reserves it for the process for up to two minutes.
    """

    priority: int = 0
    deadline: float | None = None
    private_bytes: int = 0

    def __post_init__(self) -> None:
        if not -(2**31) <= operator.index(self.priority) < 2**31:
            raise ValueError(f"priority must fit 32 bits, and {self.priority} does not")
        if self.deadline is not None and not self.deadline >= 0:
            raise ValueError(f"deadline must be a number of seconds or None, not {self.deadline}")
        if not 0 <= self.private_bytes < 2**64:
            raise ValueError(f"{self.private_bytes} is not a number of bytes")


def deadline_ms(hints: Hints) -> int:
    """Returns the deadline in the C API's form."""
    return math.ceil(min((hints.deadline or 0) * 1000, _MAX_MILLISECONDS))
