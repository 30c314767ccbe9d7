"""Suspends and resumes leases, for any number of threads.

A lease is suspended when the program has asked for that and no `resumed` block is using it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence

from resident import _captures, _native
from resident._hints import Hints, deadline_ms
from resident._lease import Lease, milliseconds
from resident._progress import Progress


def suspend(leases: Sequence[Lease]) -> None:
    for lease in leases:
        with lease.suspension.lock:
            if lease.suspension.users == 0 and not _try_to_unmap(lease):
                raise RuntimeError(
                    f"cannot suspend {lease.identity.name!r} while a CUDA graph is being captured"
                )
            lease.suspension.is_wanted = True


def resume(leases: Sequence[Lease], hints: Hints | None, timeout: float | None) -> None:
    """Resumes all the leases, or none."""
    with resumed(leases, hints, timeout):
        for lease in leases:
            lease.suspension.is_wanted = False


@contextlib.contextmanager
def resumed(leases: Sequence[Lease], hints: Hints | None, timeout: float | None) -> Iterator[None]:
    hints = hints or Hints()
    with contextlib.ExitStack() as stack:
        # The largest comes last, so that a process holds little while it waits for memory.
        for lease in sorted(leases, key=lambda each: each.nbytes):
            if _begin_use(lease, hints, milliseconds(timeout)) and hints.private_bytes:
                hints = dataclasses.replace(hints, private_bytes=0)
            stack.callback(_end_use, lease)
        yield


def _begin_use(lease: Lease, hints: Hints, timeout_ms: int) -> bool:
    """Returns whether the lease was suspended."""
    state = lease.suspension
    with state.lock:
        was_suspended = state.is_suspended
        if was_suspended:
            with Progress(lease.identity.name) as progress:
                _native.resume(
                    handle=lease.handle,
                    priority=hints.priority,
                    deadline_ms=deadline_ms(hints),
                    private_bytes=math.ceil(hints.private_bytes),
                    timeout_ms=timeout_ms,
                    on_wait=progress.on_wait,
                )
            state.set_suspended(False)
        state.users += 1
    return was_suspended


def _end_use(lease: Lease) -> None:
    """During another thread's graph capture, the lease stays mapped until its next use ends."""
    state = lease.suspension
    with state.lock:
        state.users -= 1
        if state.users == 0 and state.is_wanted:
            _try_to_unmap(lease)


def _try_to_unmap(lease: Lease) -> bool:
    state = lease.suspension
    with _captures.no_new_capture() as is_capturing:
        if not state.is_suspended and not is_capturing:
            state.set_suspended(True)  # Other threads must not launch work that the unmap misses.
            try:
                _native.suspend(lease.handle)
            except Exception:
                state.set_suspended(False)
                raise
    return state.is_suspended
