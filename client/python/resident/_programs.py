"""Finds and runs the bundle's programs, which a wheel keeps inside the package."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def path_of(program: str) -> Path:
    package = Path(__file__).resolve().parent
    return (package if (package / "bin").is_dir() else package.parents[1]) / "bin" / program


def _exec(program: str) -> NoReturn:
    import signal

    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(path_of(program), [program, *sys.argv[1:]])


def resident() -> NoReturn:
    _exec("resident")


def residentd() -> NoReturn:
    _exec("residentd")
