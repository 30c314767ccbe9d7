"""Decides, for fingerprints, whether code comes from the user's own files or from a library."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from resident import _libraries
from resident._references import References

# Code that names one of these reads the command line.
_COMMAND_LINE = {"argv", "parse_args", "parse_known_args"}

_LRU_CACHE = functools._lru_cache_wrapper


class Origins:
    """The rules for one fingerprint.

    Attributes:
        imported: Each of the user's modules that a function imports inside itself, with the names
            that the function may take from it.
    """

    def __init__(self) -> None:
        self.imported: dict[str, set[str]] = {}

    def is_users(self, module_name: str | None) -> bool:
        """Whether the module is code that the user edits, and not part of Python or a library."""
        module = sys.modules.get(module_name or "")
        if module is None or module_name in ("__main__", "__mp_main__"):
            return True
        path = _path_of(module)
        return path is not None and not self._is_library(path)

    def installation_of(self, module_name: str) -> object:
        """Returns a value that changes when the module's library is upgraded."""
        path = _path_of(sys.modules.get(module_name.partition(".")[0], sys))
        return module_name, path and _libraries.release_of(path)

    def inputs_of(self, references: References, package: str) -> Iterator[object]:
        """Yields what a user's function depends on apart from its variables."""
        if not _COMMAND_LINE.isdisjoint(references.attributes):
            yield sys.argv[1:]
        for written in references.imports:
            sources = sources_of(_with_members(written, package, references.attributes))
            for module in sources:
                self.imported.setdefault(module, set()).update(references.attributes)
            yield sorted(sources.items())

    def cache_of(self, wrapper: Any) -> list[object]:
        """Returns the contents of a user's lru_cache, which replace reads that a builder skips."""
        if isinstance(wrapper, _LRU_CACHE) and self.is_users(wrapper.__module__):
            return gc.get_referents(wrapper) if wrapper.cache_info().currsize else []
        return []

    def _is_library(self, path: str) -> bool:
        return _libraries.is_library(path)


class VersionOrigins(Origins):
    """Identifies a library by its version number, which is much faster than by its files."""

    def installation_of(self, module_name: str) -> object:
        package = sys.modules.get(module_name.partition(".")[0], sys)
        return module_name, str(vars(package).get("__version__"))


def sources_of(modules: Iterable[str]) -> dict[str, object]:
    """Returns the state of these modules and of those that they import, without importing any.

    The state of a user's module is its code without comments. A library has one state as a whole.
    """
    found: dict[str, object] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if name in found or not (top := _find(package)):
            continue
        place = _location_of(top)
        if place is None or _libraries.is_library(place):
            found[package] = place and _libraries.release_of(place)
        elif spec := _find(name):
            found[name], imported = _read(spec)
            pending += [*imported, name.rpartition(".")[0] or name]
    return found


def _path_of(module: object) -> str | None:
    path = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    return None if path is None else str(path)


def _location_of(spec: ModuleSpec) -> str | None:
    """Returns the module's file or directory, or None if the module is built into Python."""
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return str(places[0]) if places else None


def _find(name: str) -> ModuleSpec | None:
    """Like importlib.util.find_spec, but does not import a submodule's parents."""
    parent, _, last = name.rpartition(".")
    with contextlib.suppress(ImportError, ValueError):
        if not parent:
            return importlib.util.find_spec(name)
        above = _find(parent)
        spec = PathFinder.find_spec(last, list((above and above.submodule_search_locations) or ()))
        if spec:
            if places := spec.submodule_search_locations:
                spec.submodule_search_locations = list(places)
            spec.name = name
        return spec
    return None


def _read(spec: ModuleSpec) -> tuple[object, list[str]]:
    """Returns a module's code, and the modules that it may import."""
    source = Path(str(spec.origin)).read_bytes() if spec.has_location else b""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # An extension module, or an unused file.
        return source, []
    imported: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            written = "." * node.level + (node.module or "")
            members = [alias.name for alias in node.names]
            imported += _with_members(written, spec.parent or "", members)
    return ast.dump(tree), imported


def _with_members(written: str, package: str, members: Iterable[str]) -> list[str]:
    """Returns the module that an import names, and its members that may be submodules."""
    try:
        module = importlib.util.resolve_name(written, package)
    except ImportError:
        return []
    return [module, *(f"{module}.{member}" for member in members)]
