# resident.h and resident_streaming.h document the behaviour. A failure raises the exception that
# _errors.exception creates.
from collections.abc import Callable
from typing import NamedTuple, TypedDict, type_check_only

@type_check_only
class Handle: ...

class TensorInfo(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int
    nbytes: int

@type_check_only
class DatasetInfo(TypedDict):
    name: str
    version: int
    device: str
    ordinal: int  # The CUDA ordinal, or -1 for the host.
    handle_kind: int
    role: int
    nbytes: int
    dropped_durable_copy: int
    tensors: tuple[TensorInfo, ...]
    metadata: dict[str, str]

@type_check_only
class TensorSpec(TypedDict):
    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # Empty for a row-major tensor.

# Only the main thread may pass a function, because other threads must not take the GIL while the
# interpreter exits.
_OnWait = Callable[[int, int], object] | None

def acquire(
    *,
    socket: bytes,
    source: bytes,
    device: bytes,
    key: str | None,
    handle_kind: int,
    version: int,
    flags: int,
    timeout_ms: int,
    priority: int,
    deadline_ms: int,
    private_bytes: int,
    gpu_bytes: int,
    format: int,
    dtype: str,
    shape: tuple[int, ...],
    offset: int,
    on_wait: _OnWait,
    early: bool,
    paged: bool,
    first: tuple[str, ...],
    cache_bytes: int,
    wait_timeout_ms: int,
    may_spill: bool,
) -> Handle: ...
def abandon(handle: Handle, /) -> None:
    """Releases the dataset now, even if the handle is still referenced. It must have no views."""

def suspend(handle: Handle, /) -> None: ...
def resume(
    *,
    handle: Handle,
    priority: int,
    deadline_ms: int,
    private_bytes: int,
    timeout_ms: int,
    on_wait: _OnWait,
) -> None: ...
def describe(handle: Handle, /) -> DatasetInfo: ...
def to_dlpack(
    *,
    lease: object,
    handle: Handle,
    index: int,
    code: int,
    bits: int,
    layout: tuple[int, ...],
    versioned: bool,
) -> object:
    """Returns a DLPack capsule that keeps `lease` alive.

    `layout` is empty, or a shape followed by strides that replace the tensor's own.
    """

def allocate(
    *,
    handle: Handle,
    tensors: tuple[TensorSpec, ...],
    base: Handle | None,
    unchanged: tuple[str, ...],
) -> None:
    """No other thread may change the dicts in `tensors` during the call."""

def compare(*, handle: Handle, index: int, address: int, nbytes: int) -> bool:
    """Tells whether a tensor begins with the bytes at `address`."""

def write(*, handle: Handle, index: int, start: int, address: int, nbytes: int) -> None: ...
def report_progress(*, handle: Handle, nbytes: int) -> None: ...
def seal(
    *,
    handle: Handle,
    metadata: tuple[str, ...],
    labels: tuple[str, ...],
    on_wait: _OnWait,
) -> None: ...
def watch(*, socket: bytes, name: str, version: int, timeout_ms: int, on_wait: _OnWait) -> int: ...
def current_version(*, socket: bytes, name: str) -> int: ...
def unregister(*, socket: bytes, name: str) -> None: ...
def reclaim(
    *,
    socket: bytes,
    device: bytes,
    nbytes: int,
    promise: bool,
    priority: int,
    deadline_ms: int,
    on_wait: _OnWait,
) -> int: ...
def library_release() -> str: ...
def raw_bytes_notice(location: bytes, /) -> str:
    """As RawBytesNotice in common/format.h."""

def printable(text: bytes, /) -> str:
    """Escapes control and invisible characters, as Printable in common/text.h does."""

def log_file_opens(is_wanted: bool, /) -> int:
    """Starts or stops logging what the native libraries that are loaded now open.

    Returns the descriptor of this process's log. An entry is three fields, each ending in a NUL.
    The first is a letter ("r" to read, "w" to write, "u" for both, "l" to list, "c" to connect) and
    the file's ctime in nanoseconds. The second is the directory that a relative path starts from,
    and the third is the path.
    """

def check(handle: Handle, /) -> None: ...
def arrived(handle: Handle, /) -> int: ...
def wait(*, handle: Handle, index: int, timeout_ms: int, on_wait: _OnWait) -> None:
    """Waits for the tensor at `index`, or for the whole dataset if `index` is -1."""

def await_on_stream(*, handle: Handle, index: int, stream: int) -> None: ...
def rows(
    *,
    handle: Handle,
    index: int,
    ids: int,
    id_size: int,
    count: int,
    to: int | None,
    stream: int,
    checked: bool,
) -> None:
    """Gathers the rows to the address `to`, or prefetches them if `to` is None."""
