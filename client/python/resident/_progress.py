"""Shows a progress bar during long waits."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

_QUIET_SECONDS = 1
_WIDTH = 30


class Progress:
    """Draws a bar on standard error during a long wait, if that is a terminal or a notebook."""

    def __init__(self, label: str) -> None:
        self._label = _last_part(label) if "://" in label else label
        self._shown_from = time.monotonic() + _QUIET_SECONDS
        self._drawn = ""

    @property
    def on_wait(self) -> Callable[[int, int], None] | None:
        """The library's wait callback. Running Python code is also what lets Ctrl-C end a wait."""
        return self.show if threading.current_thread() is threading.main_thread() else None

    def show(self, done: int, size: int) -> None:
        if time.monotonic() < self._shown_from or not _is_interactive():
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
        if line != self._drawn:  # Notebooks do not support escape codes.
            print(f"\r{line.ljust(len(self._drawn))}\r", end="", file=sys.stderr, flush=True)
        self._drawn = line


def _last_part(url: str) -> str:
    """Returns the last part of the URL's path, or else its host. The rest may hold credentials."""
    authority, _, path = url.partition("://")[2].partition("?")[0].partition("/")
    return path.rstrip("/").rpartition("/")[2] or authority.rpartition("@")[2]


def _is_interactive() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
