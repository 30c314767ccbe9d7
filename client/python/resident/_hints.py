"""What a process tells the server about its needs."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass

_MOST_MILLISECONDS = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class Hints:
    """How a request gets memory and copy workers when they are short.

    Attributes:
        priority: Higher is loaded sooner and evicted later. Zero means the dataset's own.
        deadline: Seconds that it may wait for room. By default MemoryError comes at once.
        private_bytes: Memory that this process is about to allocate for itself on the same device.
            The server frees that much first, and keeps it for this process for up to two minutes.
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
            raise ValueError(f"{self.private_bytes} is no number of bytes")


def encode(hints: Hints | None) -> tuple[int, int, int]:
    """As the C API has them."""
    if hints is None:
        return 0, 0, 0
    milliseconds = math.ceil(min((hints.deadline or 0) * 1000, _MOST_MILLISECONDS))
    return hints.priority, milliseconds, math.ceil(hints.private_bytes)
