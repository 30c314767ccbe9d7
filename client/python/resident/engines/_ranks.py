"""Agreement among the workers that load one model together."""

from __future__ import annotations

from collections.abc import Iterable

import torch
import torch.distributed


class Ranks:
    """This process's place in some process groups, whose collectives run on the CPU.

    Loading a model may use collectives, so all its ranks must take the same steps.
    """

    def __init__(self, groups: Iterable[torch.distributed.ProcessGroup] = ()) -> None:
        self._groups = [group for group in groups if group.size() > 1]
        self.is_first = all(group.rank() == 0 for group in self._groups)

    def minimum(self, value: int) -> int:
        """Returns the smallest of the ranks' values. Every rank must call it."""
        result = torch.tensor(value, dtype=torch.int64, device="cpu")
        for group in self._groups:
            torch.distributed.all_reduce(result, torch.distributed.ReduceOp.MIN, group)
        return int(result)

    def all(self, condition: bool) -> bool:
        return bool(self.minimum(int(condition)))
