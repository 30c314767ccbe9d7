"""Finds the tensors that a new version has in common with the previous one."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from resident import _native
from resident._arrays import Array, is_a
from resident._lease import NO_WAIT, Identity, Lease, acquire

_PREFIX_SIZE = 4096

# torch's comparison takes this much memory at a time.
_CHUNK_SIZE = 64 << 20


class Base(NamedTuple):
    """A previous version, and the names of the tensors whose bytes are still the same."""

    lease: Lease
    unchanged: tuple[str, ...]


def find_base(draft: Identity, arrays: Mapping[str, Array], timeout: float | None) -> Base | None:
    """Returns None unless the name's current version is on the device and has equal tensors."""
    try:
        lease = acquire(draft.socket, draft.name, draft.device, flags=NO_WAIT, timeout=timeout)
    except (BlockingIOError, FileNotFoundError, LookupError, RuntimeError, ValueError):
        return None
    unchanged = tuple(
        old.name
        for index, old in enumerate(lease.tensors)
        if (new := arrays.get(old.name))
        and (new.dtype, new.shape) == (old.dtype, old.shape)
        and _has_same_bytes(lease, index, new)
    )
    return Base(lease, unchanged) if unchanged else None


def _has_same_bytes(lease: Lease, index: int, array: Array) -> bool:
    """The library compares on the host, so torch is left what is on the GPU already."""
    old = lease.tensors[index]
    address, owner = array.locate(lease.ordinal >= 0)
    device = getattr(owner, "device", None) if is_a(owner, "torch", "Tensor") else None
    uses_torch = str(device) == f"cuda:{lease.ordinal}" and old.nbytes > _PREFIX_SIZE
    size = _PREFIX_SIZE if uses_torch else old.nbytes
    if not _native.compare(handle=lease.handle, index=index, address=address, nbytes=size):
        return False
    if not uses_torch:
        return True
    first, second = (_chunks_at(start, old.nbytes, device) for start in (old.address, address))
    return all(map(sys.modules["torch"].equal, first, second))


def _chunks_at(address: int, nbytes: int, device: object) -> Any:
    interface = {"version": 2, "data": (address, False), "shape": (nbytes,), "typestr": "|u1"}
    view = SimpleNamespace(__cuda_array_interface__=interface)
    return sys.modules["torch"].as_tensor(view, device=device).split(_CHUNK_SIZE)
