"""Operations on the memory behind tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Storages of this size or more are shared. The smaller ones are scales, norms, indices and
# workspaces, of which each engine keeps its own.
LARGE = 256 << 10

# A comparison across devices holds this much extra memory at a time.
_CHUNK_SIZE = 64 << 20

_UNINITIALIZED = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor's whole storage, as a tensor of bytes."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def storage_id(tensor: torch.Tensor) -> int:
    """Tells storages apart while they live, even empty ones and those that share memory."""
    return int(tensor.untyped_storage()._cdata)


def is_large(tensor: torch.Tensor) -> bool:
    return bool(tensor.untyped_storage().nbytes() >= LARGE)


def is_uniform(data: torch.Tensor) -> bool:
    """Whether the bytes repeat every eight, as those of a new workspace do."""
    least, most = torch.aminmax(data[: len(data) // 8 * 8].view(torch.int64))
    return bool(least == most)


def are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    pieces = zip(first.split(_CHUNK_SIZE), second.split(_CHUNK_SIZE), strict=True)
    return len(first) == len(second) and all(
        torch.equal(one, other.to(one.device)) for one, other in pieces
    )


def point_at(
    tensor: torch.Tensor, storage: torch.UntypedStorage, offset: int, strides: Sequence[int]
) -> None:
    """Replaces a tensor's memory. It stays the same object, with its class and attributes."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        view = torch.empty(0, dtype=tensor.dtype, device=storage.device)
        tensor.data = view.set_(storage, offset, tensor.shape, strides)


def move_to(tensor: torch.Tensor, storage: torch.UntypedStorage) -> None:
    point_at(tensor, storage, tensor.storage_offset(), tensor.stride())


class ZeroNewMemory(TorchFunctionMode):
    """Clears what `torch.empty` returns, so that a workspace or padding does not look like data."""

    def __torch_function__(
        self, function: Any, _types: object, arguments: Any = (), options: Any = None
    ) -> object:
        result = function(*arguments, **(options or {}))
        if torch.compiler.is_compiling() or function not in _UNINITIALIZED:
            return result
        if type(result) is torch.Tensor and result.layout == torch.strided and not result.is_meta:
            bytes_of(result).zero_()
        return result
