"""Postpones the release of a GPU lease while a CUDA graph is being captured.

A release synchronizes the whole GPU, which invalidates a capture on any stream. The garbage
collector can drop a view at any moment, and the driver cannot tell whether any stream is capturing,
so this module asks the frameworks.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

# Held during a release, so that no capture begins meanwhile.
_lock = threading.RLock()
_capturing: weakref.WeakSet[object] = weakref.WeakSet()
_watching_torch = False

# The native handles of dropped leases. Removing a handle's last reference releases its lease.
dropped: list[object] = []


def release_dropped() -> None:
    """Releases the dropped leases, unless a capture is under way."""
    with no_new_capture() as is_capturing:
        if not is_capturing:
            dropped.clear()


@contextlib.contextmanager
def no_new_capture() -> Iterator[bool]:
    """Keeps torch from beginning a capture, and yields whether one is under way."""
    watch_torch()
    with _lock:
        yield bool(_capturing) or _is_current_stream_capturing()


def watch_torch() -> None:
    """Starts tracking torch's graph captures on all threads. Does not import torch."""
    global _watching_torch  # noqa: PLW0603
    graph = getattr(sys.modules.get("torch.cuda"), "CUDAGraph", None)
    if graph is None or _watching_torch:
        return
    _watching_torch = True
    begin, end = graph.capture_begin, graph.capture_end

    @functools.wraps(begin)
    def capture_begin(self: object, *arguments: Any, **options: Any) -> None:
        with _lock:
            begin(self, *arguments, **options)
            _capturing.add(self)

    @functools.wraps(end)
    def capture_end(self: object, *arguments: Any, **options: Any) -> None:
        try:
            end(self, *arguments, **options)
        finally:
            _capturing.discard(self)
            release_dropped()

    graph.capture_begin, graph.capture_end = capture_begin, capture_end


def _is_current_stream_capturing() -> bool:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    # A framework that is only partly imported, or whose GPU has failed, is not capturing.
    with contextlib.suppress(AttributeError, RuntimeError):
        if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return True
        if cupy and (stream := cupy.cuda.get_current_stream()).ptr:
            return bool(stream.is_capturing())
    return False


def _reset_lock() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_lock)
