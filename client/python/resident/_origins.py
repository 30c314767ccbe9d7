"""Where code and files come from, for fingerprints."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_INSTALLED = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_DATA_SUFFIXES = (
    *(".bin", ".ckpt", ".gguf", ".h5", ".npy", ".npz", ".onnx", ".parquet"),
    *(".pickle", ".pkl", ".pt", ".pth", ".safetensors"),
    *(".f16bin", ".fbin", ".i8bin", ".ibin", ".u8bin", ".bvecs", ".fvecs", ".ivecs"),
)
_CONFIGURATIONS = ("config.json", "adapter_config.json", "model_index.json")


def is_users(module_name: str | None) -> bool:
    """Whether it is code that the user edits, as opposed to Python's or an installed package's."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name in ("__main__", "__mp_main__"):
        return True
    path = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    return path is not None and not _is_installed(path)


def installation_of(module_name: str) -> tuple[object, ...]:
    """What changes when an installed module is upgraded."""
    package = vars(sys.modules.get(module_name.partition(".")[0], sys))
    return module_name, str(package.get("__version__")), _age_and_size(package.get("__file__"))


def sources_of(package: str) -> object:
    """What changes with a package, or those that it imports. None is imported for this."""
    found: dict[str, object] = {}
    pending = [package]
    while pending:
        if (name := pending.pop()) not in found:
            found[name], imported = _sources_and_imports(name)
            pending += imported
    return sorted(found.items())


def _sources_and_imports(package: str) -> tuple[object, list[str]]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return None, []
    places = list(spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
    if all(map(_is_installed, places)):
        return _age_and_size(spec.origin), []
    roots = [Path(place) for place in places]
    files = (f for root in roots for f in (sorted(root.rglob("*.py")) if root.is_dir() else [root]))
    sources = [file.read_bytes() for file in files]
    return sources, [name for source in sources for name in _imports_in(source)]


def _imports_in(source: bytes) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # An extension, or a file that is not used.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def state_of(text: str) -> object:
    """What changes with the data that a string names, if it looks like that.

    Any other file may as well be a log or an output, and would keep processes from sharing.
    """
    if len(text) > 4096:
        return None
    path = os.path.expanduser(text) if text.startswith("~/") else text
    if text.lower().endswith(_DATA_SUFFIXES):
        return _identity(path)
    if text.strip("./") and any(os.path.isfile(os.path.join(path, c)) for c in _CONFIGURATIONS):
        return state_of_directory(path)
    return None


def state_of_directory(path: str) -> list[object]:
    """Of a model's files, there and one level down. Their ctime catches even `cp -p`."""
    suffixes = (*_DATA_SUFFIXES, ".json", ".py")
    files = sorted(file for pattern in ("*", "*/*") for file in Path(path).glob(pattern))
    files = [file for file in files if file.name.lower().endswith(suffixes)]
    return [(bytes(file.relative_to(path)), _identity(file)) for file in files]


def _is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def _identity(path: str | Path) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return None


def _age_and_size(path: str | None) -> tuple[int, ...] | None:
    """Unlike the whole identity, these are the same in each container of one image."""
    identity = _identity(path) if path else None
    return identity and identity[:2]
