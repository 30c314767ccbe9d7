"""Acquires and holds leases."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from resident import _captures, _native
from resident._hints import Hints, deadline_ms
from resident._progress import Progress

Socket = str | os.PathLike[str] | None

NO_WAIT, PUBLISH, DURABLE, LOCAL, _MAY_BORROW = 1, 8, 16, 32, 64  # Values of resident_acquire_flag.
INPUTS_ENTRY = "@inputs"  # The hidden metadata entry that holds a builder's Record.
_LOADER = 2


class Identity(NamedTuple):
    """What another process needs to get the same bytes."""

    socket: bytes
    name: str
    version: int
    device: str
    handle_kind: int
    gpu_bytes: int = 0


class Streaming(NamedTuple):
    """Selects an early or paged acquire, with the fields of resident_streaming_options."""

    paged: bool
    first: tuple[str, ...]
    cache_bytes: int
    wait_timeout_ms: int
    may_spill: bool = False


class Interpretation(NamedTuple):
    """How a file is to be read. The fields are those of resident_acquire_options."""

    format: int = 0
    dtype: str = ""
    shape: tuple[int, ...] = ()
    offset: int = 0


_NO_HINTS = Hints()
_NO_INTERPRETATION = Interpretation()
_NO_STREAMING = Streaming(paged=False, first=(), cache_bytes=0, wait_timeout_ms=0)


class SuspensionState:
    """What _suspension.py knows of one lease. It must not refer to the lease or its handle.

    Attributes:
        is_wanted: The program has suspended the lease, and has not resumed it.
        users: The number of `resumed` blocks that are running.
        guard: Called with each change of `is_suspended`, to make a framework's views unusable.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.is_suspended = False
        self.is_wanted = False
        self.users = 0
        self.guard: Callable[[bool], None] = lambda _: None

    def set_suspended(self, is_suspended: bool) -> None:
        self.is_suspended = is_suspended
        self.guard(is_suspended)

    @contextlib.contextmanager
    def changing_guard(self) -> Iterator[SuspensionState]:
        with self.lock:
            if self.is_suspended:
                self.guard(False)
            yield self
            if self.is_suspended:
                self.guard(True)


class Lease:
    """A lease on a dataset, which lasts as long as this object. Unpickling acquires a new lease.

    Attributes:
        dependencies: Other datasets that must stay resident for as long as this one is used.
    """

    def __init__(self, handle: _native.Handle, socket: bytes, gpu_bytes: int = 0) -> None:
        info = _native.describe(handle)
        self.handle = handle
        self.identity = Identity(
            socket, info["name"], info["version"], info["device"], info["handle_kind"], gpu_bytes
        )
        self.ordinal = info["ordinal"]
        self.is_loader = info["role"] == _LOADER
        self.dropped_durable_copy = bool(info["dropped_durable_copy"])
        self.nbytes = info["nbytes"]
        self.tensors = info["tensors"]
        self.metadata = info["metadata"]
        self.inputs = self.metadata.pop(INPUTS_ENTRY, None)
        self.dependencies: list[object] = []
        self.suspension = SuspensionState()
        if self.ordinal >= 0:
            _captures.watch_torch()

    def check_not_suspended(self) -> None:
        if self.suspension.is_suspended:
            raise RuntimeError(f"the dataset {self.identity.name!r} is suspended. Resume it first.")

    def __del__(self) -> None:
        if vars(self).get("ordinal", -1) >= 0:
            _captures.dropped.append(vars(self).pop("handle"))
            _captures.release_dropped()

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, tuple(self.identity)


# Reuses leases, because a queue may deliver one dataset's tensors many times.
_reopened: weakref.WeakValueDictionary[Identity, Lease] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_reopened.clear)


def reopen(
    socket: bytes, name: str, version: int, device: str, kind: int, gpu_bytes: int = 0
) -> Lease:
    identity = Identity(socket, name, version, device, kind, gpu_bytes)
    lease = _reopened.get(identity)
    if lease is None:
        lease = acquire(socket, name, device, kind, version=version, gpu_bytes=gpu_bytes)
        _reopened[identity] = lease
    return lease


def acquire(
    socket: bytes,
    source: str,
    device: object,
    handle_kind: int = 0,
    *,
    interpretation: Interpretation = _NO_INTERPRETATION,
    version: int = 0,
    key: str | None = None,
    flags: int = 0,
    hints: Hints | None = None,
    timeout: float | None = None,
    streaming: Streaming | None = None,
    gpu_bytes: int = 0,
) -> Lease:
    hints = hints or _NO_HINTS
    streaming_options = streaming or _NO_STREAMING
    with Progress(source) as progress:
        handle = _native.acquire(
            socket=socket,
            source=os.fsencode(source),
            device=device_argument(device),
            key=key,
            handle_kind=handle_kind,
            version=version,
            flags=flags | _MAY_BORROW,
            timeout_ms=milliseconds(timeout),
            priority=hints.priority,
            deadline_ms=deadline_ms(hints),
            private_bytes=math.ceil(hints.private_bytes),
            gpu_bytes=gpu_bytes,
            format=interpretation.format,
            dtype=interpretation.dtype,
            shape=interpretation.shape,
            offset=interpretation.offset,
            on_wait=progress.on_wait,
            early=streaming is not None and not streaming.paged,
            paged=streaming_options.paged,
            first=streaming_options.first,
            cache_bytes=streaming_options.cache_bytes,
            wait_timeout_ms=streaming_options.wait_timeout_ms,
            may_spill=streaming_options.may_spill,
        )
    lease = Lease(handle, socket, gpu_bytes)
    if key is None and not flags & (PUBLISH | NO_WAIT):
        on_open(source, lease.identity)
    return lease


def on_open(source: str, identity: Identity) -> None:
    """Does nothing. _tracing.py wraps this function to see the datasets that a builder opens."""


def device_argument(device: object) -> bytes:
    return b"" if device is None else str(device).encode()


def socket_path(given: Socket) -> bytes:
    """Returns an absolute path, which stays valid after a chdir, or b"" for the default socket."""
    path = given or os.environ.get("RESIDENT_SOCKET")
    return os.fsencode(
        os.path.join(os.getcwd(), path) if path and not os.path.isabs(path) else path or ""
    )


def milliseconds(timeout: float | None) -> int:
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds or None, not {timeout}")
    if timeout is None or math.isinf(timeout):
        return 0
    return math.ceil(min(timeout * 1000, 2**63))
