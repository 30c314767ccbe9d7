"""The rules for fingerprinting an explicit key. They name stored data, so they never change."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from resident._data_files import identity_of
from resident._libraries import is_in_standard_place
from resident._origins import Origins
from resident._references import References


class FixedOrigins(Origins):
    def installation_of(self, module_name: str) -> object:
        package = vars(sys.modules.get(module_name.partition(".")[0], sys))
        return (
            module_name,
            str(package.get("__version__")),
            _size_and_mtime(package.get("__file__")),
        )

    def inputs_of(self, references: References, package: str) -> Iterator[object]:
        for top in sorted({written.partition(".")[0] for written in references.imports}):
            found: dict[str, object] = {}
            pending = [top or package.partition(".")[0]]
            while pending:
                if (name := pending.pop()) not in found:
                    found[name], imported = _sources_and_imports(name)
                    pending += imported
            yield sorted(found.items())

    def cache_of(self, wrapper: object) -> list[object]:
        return []

    def _is_library(self, path: str) -> bool:
        return is_in_standard_place(path)


def _sources_and_imports(package: str) -> tuple[object, list[str]]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return None, []
    places = list(spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
    roots = [Path(place) for place in places]
    if all(is_in_standard_place(str(root)) for root in roots):
        return _size_and_mtime(spec.origin), []
    files = (f for root in roots for f in (sorted(root.rglob("*.py")) if root.is_dir() else [root]))
    sources = [file.read_bytes() for file in files]
    return sources, [name for source in sources for name in _imports_in(source)]


def _imports_in(source: bytes) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # An extension module, or an unused file.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _size_and_mtime(path: str | None) -> tuple[int, ...] | None:
    identity = identity_of(path) if path else None
    return identity and identity[:2]
