"""What the user sees of a wait."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

_QUIET_SECONDS = 1
_WIDTH = 30


class Progress:
    """A bar on standard error once a wait has become long, if that is a terminal or a notebook."""

    def __init__(self, label: str) -> None:
        self._label = _last_part(label) if "://" in label else label
        self._shown_from = time.monotonic() + _QUIET_SECONDS
        self._drawn = ""

    @property
    def on_wait(self) -> Callable[[int, int], None] | None:
        """For the library. That Python runs meanwhile is also what lets Ctrl-C end the wait."""
        return self.show if threading.current_thread() is threading.main_thread() else None

    def show(self, done: int, size: int) -> None:
        if time.monotonic() < self._shown_from or not _is_watched():
            return
        if size:
            bar = ("#" * (_WIDTH * min(done, size) // size)).ljust(_WIDTH, ".")
            self._draw(f"Loading {self._label!r} [{bar}] {done >> 20:,} of {size >> 20:,} MiB")
        else:
            self._draw(f"Waiting for {self._label!r}")

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw("")

    def _draw(self, line: str) -> None:
        if line != self._drawn:  # Notebooks know no escape codes.
            print(f"\r{line.ljust(len(self._drawn))}\r", end="", file=sys.stderr, flush=True)
        self._drawn = line


def _last_part(url: str) -> str:
    """Of its path, or else its host. The rest may hold credentials."""
    authority, _, path = url.partition("://")[2].partition("?")[0].partition("/")
    return path.rstrip("/").rpartition("/")[2] or authority.rpartition("@")[2]


def _is_watched() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
