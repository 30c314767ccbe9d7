"""Distinguishes installed libraries from the user's own code, wherever they are installed."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import sys
from pathlib import Path

from resident._data_files import identity_of

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_RESIDENT = os.path.dirname(__file__) + os.sep


def is_in_standard_place(path: str) -> bool:
    """Whether a file is part of Python or Resident, or is where installers put packages."""
    in_packages = "/site-packages/" in path or "/dist-packages/" in path
    return in_packages or path.startswith((_STANDARD_LIBRARY, _RESIDENT))


def is_library(path: str) -> bool:
    """Whether a file belongs to a library, which `pip install --target` can put anywhere."""
    return is_in_standard_place(path) or bool(_records_of(path))


def release_of(path: str) -> object:
    """Identifies the release of a file's library. The result is equal in equal environments."""
    if records := _records_of(path):
        return records
    if path.startswith(_STANDARD_LIBRARY) and "-packages/" not in path:
        return sys.version_info[:3]
    identity = identity_of(path)  # The installer kept no RECORD file, as is the case with Debian's.
    return identity and identity[:2]


@functools.lru_cache(maxsize=4096)
def _records_of(path: str) -> tuple[str, ...]:
    for top in (Path(path), *Path(path).parents):
        if _distributions_in(top.parent):
            return _records_of_package(top)
    return ()


@functools.cache
def _distributions_in(directory: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(name for name in os.listdir(directory) if name.endswith(".dist-info"))
    return []


@functools.cache
def _records_of_package(top: Path) -> tuple[str, ...]:
    """Returns digests of the RECORD lines for a top-level package or module.

    The lines cover the files' contents, because a package may be reinstalled under the same
    version.
    """
    names = _distributions_in(top.parent)
    same_name = [name for name in names if name.lower().startswith(f"{top.name.lower()}-")]
    line = re.compile(rb"\n%s(?:/[^,\n]*)?(?<!\.pyc),[^\r\n]*" % re.escape(os.fsencode(top.name)))
    digests = []
    for name in same_name or names:
        with contextlib.suppress(OSError):
            if lines := line.findall(b"\n" + (top.parent / name / "RECORD").read_bytes()):
                digests.append(f"{name} {hashlib.sha256(b''.join(sorted(lines))).hexdigest()}")
    return tuple(digests)
