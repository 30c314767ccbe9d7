"""Lets torch.distributed write to a model whose weights are shared.

DistributedDataParallel broadcasts rank 0's weights into every rank's. Those are usually equal
already, so a broadcast goes into a temporary copy, and only a tensor that differs becomes private.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as distributed

from resident.torch._bytes import have_same_bytes
from resident.torch._memory import memory_of


def guard_collectives() -> None:
    if not distributed.is_available():
        return
    distributed._broadcast_coalesced = _coalesced(distributed._broadcast_coalesced)
    for name in ("all_reduce", "broadcast", "irecv", "recv", "reduce", "scatter"):
        setattr(distributed, name, _collective(name, getattr(distributed, name)))


def _receive_into(
    tensors: list[torch.Tensor], receive: Callable[[list[torch.Tensor]], Any], cause: str
) -> Any:
    targets = [tensor.detach().clone() if memory_of(tensor) else tensor for tensor in tensors]
    result = receive(targets)
    for tensor, target in zip(tensors, targets, strict=True):
        if target is not tensor and not have_same_bytes(tensor, target):
            if memory := memory_of(tensor):
                memory.make_private(tensor, cause)
            tensor.detach().copy_(target)
    return result


def _coalesced(broadcast: Callable[..., None]) -> Callable[..., None]:
    def guarded(group: Any, tensors: list[torch.Tensor], buffer_size: int, src: int = 0) -> None:
        if not any(map(memory_of, tensors)):
            return broadcast(group, tensors, buffer_size, src)
        # These are torch's own buckets, so a rank that shares nothing makes the same collectives.
        buckets, _ = distributed._compute_bucket_assignment_by_size(tensors, [buffer_size])
        for bucket in buckets:
            _receive_into(
                [tensors[index] for index in bucket],
                lambda targets: broadcast(group, targets, buffer_size, src),
                "another rank broadcast other values into it",
            )
        return None

    return guarded


def _collective(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    cause = f"the program wrote to it with {name}"

    @functools.wraps(function)
    def guarded(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        memory = None if torch.compiler.is_compiling() else memory_of(tensor)
        # An asynchronous call leaves no time to compare. `async_op` may also be passed by position.
        if memory and name == "broadcast" and len(arguments) < 3 and not options.get("async_op"):
            return _receive_into([tensor], lambda to: function(*to, *arguments, **options), cause)
        if memory:
            memory.make_private(tensor, cause)
        return function(tensor, *arguments, **options)

    return guarded
