"""Reads and compares the bytes of tensors on any device."""

from __future__ import annotations

import ctypes

import torch

from resident.torch._memory import is_wrapper, plain_dispatch

# A comparison across devices holds this much extra memory at a time.
_CHUNK_SIZE = 64 << 20


def flat_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the elements in row-major order as uint8, as a view if the tensor is contiguous."""
    with plain_dispatch():
        flat = torch.Tensor.detach(tensor).contiguous().view(-1)
        return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def read_bytes(tensor: torch.Tensor) -> bytes:
    copy = flat_bytes(tensor).cpu()
    return ctypes.string_at(copy.data_ptr(), copy.numel())


def have_same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Compares bytes. Unlike torch.equal, 0.0 differs from -0.0 and NaN equals itself."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if is_wrapper(second) or second.is_meta or second.layout != torch.strided:
        return False
    pieces = zip(
        flat_bytes(first).split(_CHUNK_SIZE), flat_bytes(second).split(_CHUNK_SIZE), strict=True
    )
    return all(_are_equal(one, other.to(one.device)) for one, other in pieces)


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.is_cpu:  # memcmp is many times faster than torch.equal on bytes.
        addresses = ctypes.c_void_p(first.data_ptr()), ctypes.c_void_p(second.data_ptr())
        return not _libc.memcmp(*addresses, ctypes.c_size_t(first.numel()))
    return bool(torch.equal(first, second))


_libc = ctypes.CDLL(None)
