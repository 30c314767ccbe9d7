"""From Python's arguments to a lease."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from resident import _captures, _native
from resident._hints import Hints, encode
from resident._progress import Progress

Socket = str | os.PathLike[str] | None

PUBLISH, DURABLE, LOCAL = 8, 16, 32  # Of resident_acquire_flag.
INPUTS_ENTRY = "@inputs"  # The metadata entry that has a builder's record. Users do not see it.
_LOADER = 2


class Identity(NamedTuple):
    """What another process needs to get the same bytes."""

    socket: bytes
    name: str
    version: int
    device: str
    handle_kind: int


class Streaming(NamedTuple):
    """As resident_streaming_options."""

    paged: bool
    first: tuple[str, ...]
    cache_bytes: int
    wait_timeout_ms: int


class Lease:
    """A hold on a dataset, which lasts as long as this object. Its pickle takes another.

    Attributes:
        companions: Other datasets that must stay resident for as long as this one is used.
    """

    def __init__(self, handle: _native.Handle, socket: bytes) -> None:
        name, version, device, ordinal, kind, role, nbytes, tensors, metadata = _native.describe(
            handle
        )
        self.handle = handle
        self.identity = Identity(socket, name, version, device, kind)
        self.ordinal = ordinal
        self.is_loader = role == _LOADER
        self.nbytes = nbytes
        self.tensors = tensors
        self.metadata = dict(metadata)
        self.inputs = self.metadata.pop(INPUTS_ENTRY, None)
        self.companions: list[object] = []
        if ordinal >= 0:
            _captures.watch_torch()

    def __del__(self) -> None:
        if vars(self).get("ordinal", -1) >= 0:
            _captures.dropped.append(vars(self).pop("handle"))
            _captures.release_dropped()

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, tuple(self.identity)


# A queue may bring one dataset's tensors over and over.
_reopened: weakref.WeakValueDictionary[Identity, Lease] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_reopened.clear)


def reopen(socket: bytes, name: str, version: int, device: str, kind: int) -> Lease:
    identity = Identity(socket, name, version, device, kind)
    lease = _reopened.get(identity)
    if lease is None:
        lease = _reopened[identity] = acquire(socket, name, device, kind, version=version)
    return lease


def acquire(
    socket: bytes,
    source: str,
    device: object,
    handle_kind: int = 0,
    *,
    interpretation: tuple[int, str, bytes, int] = (0, "", b"", 0),
    version: int = 0,
    key: str | None = None,
    flags: int = 0,
    hints: Hints | None = None,
    timeout: float | None = None,
    streaming: Streaming | None = None,
) -> Lease:
    what = (os.fsencode(source), device_argument(device), interpretation, handle_kind, version)
    with Progress(source) as progress:
        waiting = milliseconds(timeout), progress.on_wait
        handle = _native.acquire(socket, *what, key, flags, encode(hints), *waiting, streaming)
    lease = Lease(handle, socket)
    if key is None and not flags & PUBLISH:
        on_open(source, lease.identity)
    return lease


def on_open(source: str, identity: Identity) -> None:
    """It does nothing. _tracing.py wraps it, to see the datasets that a builder opens."""


def int64s(numbers: Sequence[int]) -> bytes:
    return b"".join(number.to_bytes(8, "little", signed=True) for number in numbers)


def device_argument(device: object) -> bytes:
    return b"" if device is None else str(device).encode()


def socket_path(given: Socket) -> bytes:
    """Absolute, so that it still holds after a chdir. Empty for the default."""
    path = given or os.environ.get("RESIDENT_SOCKET")
    return os.fsencode(
        os.path.join(os.getcwd(), path) if path and not os.path.isabs(path) else path or ""
    )


def milliseconds(timeout: float | None) -> int:
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds or None, not {timeout}")
    return 0 if timeout is None or math.isinf(timeout) else math.ceil(timeout * 1000)
