"""Reads rows of a tensor that is larger than its device's memory."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from resident import _native
from resident._arrays import is_a
from resident._dtypes import BY_COMMON_NAME
from resident._lease import Identity, Lease, Streaming, acquire, milliseconds
from resident._open import byte_count, lease_on
from resident._tensor import Tensor

Array = TypeVar("Array")

_COMMON_NAMES = {name: common for common, name in BY_COMMON_NAME.items()}

# Ctrl-C takes effect only between calls of the library.
_HOST_ROWS_PER_CALL = 4096


def open_table(
    source: str | os.PathLike[str],
    tensor: str | None = None,
    *,
    cache_bytes: int | None = None,
    spill: bool = True,
    wait_timeout: float | None = None,
    **options: Any,
) -> Table:
    """Opens one tensor that may be larger than its device's memory. It takes `open`'s `options`.

    On a GPU, the whole dataset is loaded if the server's host cache has space for all that exceeds
    `cache_bytes`. Otherwise it stays at its source, and pages are read as they are needed.

    Args:
        source: As for `open`.
        tensor: The tensor's name. It may be omitted if the dataset has only one tensor.
        cache_bytes: How much of the device's memory the dataset's readers share, unless the
            dataset was registered with a cache size.
        spill: False always reads pages on demand. That opens at once, and is faster if nearly all
            reads are of a few pages.
        wait_timeout: Seconds that a gather waits for a page. By default 30.
    """
    if "gpu_bytes" in options:
        raise TypeError("open_table takes the share of the GPU as cache_bytes, not as gpu_bytes")
    size = 0 if cache_bytes is None else byte_count("cache_bytes", cache_bytes)
    streaming = Streaming(True, (), size, milliseconds(wait_timeout), bool(spill))
    lease = lease_on(source, streaming, **options)
    names = [info.name for info in lease.tensors]
    if tensor in names or (tensor is None and len(names) == 1):
        return Table(lease, streaming, 0 if tensor is None else names.index(tensor))
    _native.abandon(lease.handle)
    raise KeyError(f"name one of the {len(names)} tensors, such as {names[:3]}, not {tensor!r}")


def _acquire_again(identity: Identity, streaming: Streaming) -> Lease:
    socket, name, version, device, kind, _ = identity
    return acquire(socket, name, device, kind, version=version, streaming=streaming)


def _unpickle(identity: Identity, streaming: Streaming, index: int) -> Table:
    return Table(_acquire_again(identity, streaming), streaming, index)


class _Ids(NamedTuple):
    """Contiguous ids, with their framework's current stream and its way to allocate a result."""

    array: Any
    address: int
    stream: int
    # Returns an empty array and its address.
    new: Callable[[tuple[int, ...], str], tuple[Any, int]]


class Table:
    """A tensor whose rows are read on demand. Get one from `resident.open_table`.

    Ids are a torch, CuPy or numpy array of int32 or int64, of any shape, on the table's device.
    On a GPU the work is ordered on that framework's current stream. Threads may share a table. A
    forked child, or a process that unpickles it, takes a lease of its own on the same cache.

    Attributes:
        shape: The shape of the whole tensor.
        dtype: As for `Tensor`. Rows of a quantised tensor are returned as bytes.
    """

    def __init__(self, lease: Lease, streaming: Streaming, index: int) -> None:
        whole = Tensor(lease, index)
        self.name: str = lease.identity.name
        self.shape: tuple[int, ...] = whole.shape
        self.dtype: str = whole.dtype
        self.device: str = whole.device
        self._lease: Lease | None = lease
        self._pid = os.getpid()
        self._origin = lease.identity, streaming
        self._index = index
        self._row_size = whole.nbytes // max(whole.shape[0], 1) if whole.shape else 0
        self._common = _COMMON_NAMES.get(whole.dtype, "uint8")
        packed = whole.shape and whole.dtype not in _COMMON_NAMES
        self._row = (self._row_size,) if packed else whole.shape[1:]

    def gather(self, ids: Array, *, non_blocking: bool = False) -> Array:
        """Returns the rows that `ids` select, as a new array of the same framework.

        It waits for the stream, and raises if one of these rows cannot be read. With
        `non_blocking`, such rows are NaN or have all bits set, and only a later `check` reports the
        failure.

        Raises:
            IndexError: An id is negative or too large.
        """
        given = self._read(ids)
        rows, address = given.new((*given.array.shape, *self._row), self._common)
        self._submit(given, address, checked=not non_blocking)
        return cast(Array, rows)

    def prefetch(self, ids: object) -> None:
        """Requests the pages of these rows without waiting. Ids out of range are ignored."""
        self._submit(self._read(ids), None, checked=False)

    def check(self) -> None:
        """Raises if finished work has failed. After any error but IndexError, reopen the table.

        An IndexError is raised only once, so threads that need their own results should each open a
        table.
        """
        _native.check(self._open())

    def close(self) -> None:
        self._lease = None

    def __enter__(self) -> Table:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<resident.Table {self.name!r}: {self.dtype}{list(self.shape)} on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._open()
        return _unpickle, (*self._origin, self._index)

    def _open(self) -> _native.Handle:
        if self._lease is None:
            raise ValueError(f"the table {self.name!r} is closed")
        if self._pid != os.getpid():
            self._lease = _acquire_again(*self._origin)
            self._pid = os.getpid()
        return self._lease.handle

    def _submit(self, ids: _Ids, to: int | None, checked: bool) -> None:
        handle, count, size = self._open(), math.prod(ids.array.shape), ids.array.itemsize
        most = _HOST_ROWS_PER_CALL if self.device == "cpu" else max(count, 1)
        for done in range(0, max(count, 1), most):
            _native.rows(
                handle=handle,
                index=self._index,
                ids=ids.address + done * size,
                id_size=size,
                count=min(most, count - done),
                to=None if to is None else to + done * self._row_size,
                stream=ids.stream,
                checked=checked,
            )

    def _read(self, ids: Any) -> _Ids:
        if is_a(ids, "torch", "Tensor"):
            device, read = str(ids.device), _of_torch
        elif is_a(ids, "cupy", "ndarray"):
            device, read = f"cuda:{ids.device.id}", _of_cupy
        elif is_a(ids, "numpy", "ndarray"):
            device, read = "cpu", _of_numpy
        else:
            raise TypeError(f"ids are an array of torch, CuPy or numpy, not a {type(ids).__name__}")
        if str(ids.dtype).removeprefix("torch.") not in ("int32", "int64"):
            raise TypeError(f"ids are int32 or int64, not {ids.dtype}")
        if device != self.device:
            raise ValueError(f"the ids are on {device}, and must be on {self.device}")
        return read(ids)


def _of_torch(ids: Any) -> _Ids:
    torch = sys.modules["torch"]

    def new(shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        rows = ids.new_empty(shape, dtype=getattr(torch, dtype))
        return rows, rows.data_ptr()

    ids = ids.contiguous()
    if not ids.is_cuda:
        return _Ids(ids, ids.data_ptr(), 0, new)
    stream = torch.cuda.current_stream(ids.device)
    return _Ids(ids, ids.data_ptr(), stream.cuda_stream, new)


def _of_cupy(ids: Any) -> _Ids:
    cupy = sys.modules["cupy"]

    def new(shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        with ids.device:
            rows = cupy.empty(shape, _numpy_dtype(dtype))
        return rows, rows.data.ptr

    with ids.device:
        ids, stream = cupy.asarray(ids, order="C"), cupy.cuda.get_current_stream()
    return _Ids(ids, ids.data.ptr, stream.ptr, new)


def _of_numpy(ids: Any) -> _Ids:
    numpy = sys.modules["numpy"]

    def new(shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        rows = numpy.empty(shape, _numpy_dtype(dtype))
        return rows, rows.ctypes.data

    ids = numpy.require(ids, requirements="CA")
    return _Ids(ids, ids.ctypes.data, 0, new)


def _numpy_dtype(common: str) -> object:
    if not common.startswith(("bfloat", "float8")):
        return common
    import ml_dtypes

    return getattr(ml_dtypes, common)
