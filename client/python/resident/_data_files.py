"""The state of the data files that a string names.

It is part of explicit keys too, so a change to these rules would rename stored data.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

_DATA_SUFFIXES = (
    *(".bin", ".ckpt", ".gguf", ".h5", ".npy", ".npz", ".onnx", ".parquet"),
    *(".pickle", ".pkl", ".pt", ".pth", ".safetensors"),
    *(".f16bin", ".fbin", ".i8bin", ".ibin", ".u8bin", ".bvecs", ".fvecs", ".ivecs"),
)
_CONFIGURATIONS = ("config.json", "adapter_config.json", "model_index.json")


def state_of(text: str) -> object:
    """What changes with the data that a string names, if it looks like that.

    Any other file may as well be a log or an output, and would keep processes from sharing.
    """
    if len(text) > 4096:
        return None
    path = os.path.expanduser(text) if text.startswith("~/") else text
    if text.lower().endswith(_DATA_SUFFIXES):
        return identity_of(path)
    if text.strip("./") and any(os.path.isfile(os.path.join(path, c)) for c in _CONFIGURATIONS):
        return state_of_directory(path)
    return None


def state_of_directory(path: str) -> list[object]:
    """Of a model's files, there and one level down."""
    suffixes = (*_DATA_SUFFIXES, ".json", ".py")
    files = sorted(file for pattern in ("*", "*/*") for file in Path(path).glob(pattern))
    files = [file for file in files if file.name.lower().endswith(suffixes)]
    return [(bytes(file.relative_to(path)), identity_of(file)) for file in files]


def identity_of(path: str | Path) -> tuple[int, ...] | None:
    """A file's size, mtime, ctime and inode. The ctime catches even `cp -p`."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return None
