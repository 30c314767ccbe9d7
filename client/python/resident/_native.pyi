from typing import type_check_only

@type_check_only
class Lease: ...

# name, dtype, shape, strides, address, bytes
_TensorFields = tuple[str, str, tuple[int, ...], tuple[int, ...], int, int]

def acquire(
    socket: bytes,
    source: bytes,
    device: bytes,
    format: int,
    handle_kind: int,
    version: int,
    timeout_ms: int,
    /,
) -> Lease | tuple[int, str, str]:
    """The lease, or the error's code, reason and message."""

def describe(
    lease: Lease, /
) -> tuple[str, int, int, int, tuple[_TensorFields, ...], tuple[tuple[str, str], ...]]:
    """Name, version, CUDA ordinal or -1, bytes, tensors and metadata."""

def to_dlpack(
    lease: Lease, index: int, code: int, bits: int, packed: bool, versioned: bool, /
) -> object: ...
def library_release() -> str: ...
