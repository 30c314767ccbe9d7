"""Fingerprints the state of the data files that a string names.

This state is also part of explicit keys, so changing these rules would rename stored data.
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
    """Returns the state of the data file or model directory that `text` names, or None.

    Other files are ignored. They may be logs or outputs, whose changes would prevent sharing.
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
    """Returns the state of a model's files in `path` and its immediate subdirectories."""
    suffixes = (*_DATA_SUFFIXES, ".json", ".py")
    files = sorted(file for pattern in ("*", "*/*") for file in Path(path).glob(pattern))
    files = [file for file in files if file.name.lower().endswith(suffixes)]
    return [(bytes(file.relative_to(path)), identity_of(file)) for file in files]


def identity_of(path: str | Path) -> tuple[int, ...] | None:
    """Returns a file's size, mtime, ctime and inode. The ctime detects even `cp -p`."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return None
