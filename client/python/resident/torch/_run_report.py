"""Reports the outcome for each model under `resident run`."""

from __future__ import annotations

import contextlib
import os
import sys

from resident._text import printable_line

_REPORT_VARIABLE = "RESIDENT_INTERNAL_REPORT"
_SHARED, _PRIVATE = "S", "P"  # Values of Outcome in shim/report.h.

_process = os.urandom(8).hex()  # A random token, because pids are not unique.


class ModelReport:
    """The shared and the private bytes of one model in this process.

    Each change is appended to the report file from which `resident run` prints its closing line.
    With only the PYTHONPATH set there is no closing line, so the first change of each kind goes to
    standard error at once.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._id = os.urandom(8).hex()
        self._shared = self._private = 0
        self._reason = ""
        self._printed: set[str] = set()

    def set_waiting(self, size: int) -> None:
        """Reports that the model is on the CPU. It will be shared if it moves to a GPU."""
        self._append(_PRIVATE, size, f"{self._name} it stayed on the CPU")

    def set(self, shared: int, private: int = 0, reason: str = "") -> None:
        self._shared, self._private, self._reason = shared, private, reason
        self._write()

    def add_private(self, size: int, reason: str) -> None:
        """Reports that `size` shared bytes have been copied to private memory."""
        self.set(max(self._shared - size, 0), self._private + size, self._reason or reason)

    def _write(self) -> None:
        reason = self._reason.rstrip(".")
        self._append(_SHARED, self._shared, self._name)
        self._append(_PRIVATE, self._private, f"{self._name} {reason}")
        if _REPORT_VARIABLE not in os.environ:
            self._print_once(_SHARED, self._shared, f"sharing {self._name}")
            self._print_once(_PRIVATE, self._private, f"not sharing all of {self._name}: {reason}")

    def _print_once(self, outcome: str, size: int, text: str) -> None:
        if size and outcome not in self._printed:
            self._printed.add(outcome)
            print(f"resident: {printable_line(text)}", file=sys.stderr)

    def _append(self, outcome: str, size: int, detail: str) -> None:
        if path := os.environ.get(_REPORT_VARIABLE):
            line = f"{_process}:{self._id}{outcome} {size} {outcome} {printable_line(detail)}\n"
            with contextlib.suppress(OSError):  # `resident run` may have ended before this process.
                file = os.open(path, os.O_WRONLY | os.O_APPEND)
                os.write(file, line.encode())
                os.close(file)


def _rename_process() -> None:
    global _process  # noqa: PLW0603
    _process = os.urandom(8).hex()


os.register_at_fork(after_in_child=_rename_process)
