"""With this directory on the PYTHONPATH, a program shares the models that it loads.

`resident run` adds the directory. Every Python process of the program runs this file at start-up,
so it imports almost nothing, and only installs hooks that wait for a framework to be imported.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(_HERE)


def _load(name, path):  # type: (str, str) -> None
    """Runs a file as a module. This file has no annotations, because any Python must parse it."""
    import importlib.util

    spec = importlib.util.spec_from_file_location(name, path)
    if spec and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _run_shadowed_sitecustomize():  # type: () -> None
    """Runs the environment's own sitecustomize module, which this file shadows."""
    from importlib.machinery import PathFinder

    others = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    spec = PathFinder.find_spec("sitecustomize", others)
    # Another copy of Resident may be on the path too, as under a nested `resident run`.
    if spec and spec.origin and not spec.origin.endswith("/resident/autoload/sitecustomize.py"):
        _load("sitecustomize", spec.origin)


if sys.version_info >= (3, 10):  # noqa: UP036
    _load("_resident_import_hooks", os.path.join(_PACKAGE, "_import_hooks.py"))
if sys.version_info >= (3, 5):  # noqa: UP036
    _run_shadowed_sitecustomize()
