"""With this directory on the PYTHONPATH, a program shares the models that it loads.

`resident run` puts it there. Every Python process of the program runs this file as it starts, so it
imports almost nothing, and does no more than wait for a framework to be imported.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(_HERE)


def _load(name, path):  # type: (str, str) -> None
    """It has no annotations, because this file must parse in any Python."""
    import importlib.util

    spec = importlib.util.spec_from_file_location(name, path)
    if spec and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _run_the_hidden_sitecustomize():  # type: () -> None
    """This file stands in front of any that the environment has of its own."""
    from importlib.machinery import PathFinder

    others = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    spec = PathFinder.find_spec("sitecustomize", others)
    # Another copy of Resident may be on the path too, as under a nested `resident run`.
    if spec and spec.origin and not spec.origin.endswith("/resident/autoload/sitecustomize.py"):
        _load("sitecustomize", spec.origin)


if sys.version_info >= (3, 10):  # noqa: UP036
    _load("_resident_import_hooks", os.path.join(_PACKAGE, "_import_hooks.py"))
if sys.version_info >= (3, 5):  # noqa: UP036
    _run_the_hidden_sitecustomize()
