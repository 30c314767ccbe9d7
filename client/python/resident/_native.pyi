# resident.h has the contracts. A failure raises what _errors.exception makes of it.
from collections.abc import Callable
from typing import type_check_only

@type_check_only
class Handle: ...

# name, dtype, shape, strides, address, bytes
_TensorFields = tuple[str, str, tuple[int, ...], tuple[int, ...], int, int]
_Metadata = tuple[tuple[str, str], ...]

# priority, deadline in milliseconds, bytes
_Hints = tuple[int, int, int]

# Only for the main thread: another may not ask for the GIL while the interpreter exits.
_OnWait = Callable[[int, int], object] | None

def acquire(
    socket: bytes,
    source: bytes,
    device: bytes,
    interpretation: tuple[int, str, bytes, int],  # format, dtype, shape as int64s, offset
    handle_kind: int,
    version: int,
    key: str | None,
    flags: int,
    hints: _Hints,
    timeout_ms: int,
    on_wait: _OnWait,
    streaming: tuple[bool, tuple[str, ...], int, int] | None,  # paged, first, cache, wait timeout
    /,
) -> Handle: ...
def abandon(handle: Handle, /) -> None:
    """Releases now, whoever still refers to it. It must have no views."""

def describe(
    handle: Handle, /
) -> tuple[str, int, str, int, int, int, int, tuple[_TensorFields, ...], _Metadata]:
    """Name, version, device, CUDA ordinal or -1, handle kind, role, bytes, tensors, metadata."""

def to_dlpack(
    lease: object,
    handle: Handle,
    index: int,
    code: int,
    bits: int,
    packed: bytes,
    versioned: bool,
    /,
) -> object:
    """The result holds `lease`. `packed` is empty, or int64s that replace the tensor's shape and
    then its strides."""

def allocate(
    handle: Handle, tensors: tuple[tuple[str, str, tuple[int, ...], tuple[int, ...]], ...], /
) -> None:
    """Each has a name, a dtype, a shape, and strides or none."""

def write(handle: Handle, index: int, start: int, address: int, size: int, /) -> None: ...
def report_progress(handle: Handle, size: int, /) -> None: ...
def seal(handle: Handle, metadata: _Metadata, on_wait: _OnWait, /) -> None: ...
def watch(socket: bytes, name: str, version: int, timeout_ms: int, on_wait: _OnWait, /) -> int: ...
def current_version(socket: bytes, name: str, /) -> int: ...
def unregister(socket: bytes, name: str, /) -> None: ...
def reclaim(
    socket: bytes, device: bytes, hints: _Hints, promise: bool, on_wait: _OnWait, /
) -> int: ...
def library_release() -> str: ...
def log_file_opens(is_wanted: bool, /) -> int:
    """Makes the native libraries that are loaded now log what they open, or stop. It returns the
    descriptor of this process's log.

    An entry is three fields, each ending in a NUL. The first is a letter ("r" to read, "w" to
    write, "u" for both, "l" to list, "c" to connect) and the file's ctime in nanoseconds. The
    second is the directory that a relative path starts from, and the third is the path.
    """

def check(handle: Handle, /) -> None: ...
def arrived(handle: Handle, /) -> int: ...
def wait(handle: Handle, index: int, timeout_ms: int, on_wait: _OnWait, /) -> None:
    """An index of -1 stands for the whole dataset."""

def await_on_stream(handle: Handle, index: int, stream: int, /) -> None: ...
def rows(
    handle: Handle,
    index: int,
    ids: int,
    id_size: int,
    count: int,
    to: int | None,
    stream: int,
    checked: bool,
    /,
) -> None:
    """Gathers them, or with nowhere `to` prefetches."""
