"""Wraps each framework's model loaders when the framework is imported, for `resident run`.

autoload/sitecustomize.py runs this file outside the package, which is imported only when a model is
loaded. So this file must not import Resident at the top level.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False  # Importing typing would slow the start of every process.
if TYPE_CHECKING:
    from typing import Any

_PACKAGE = os.path.dirname(os.path.abspath(__file__))

# For each module, maps the path of each loader to its wrapper in resident.torch._run_loaders.
_LOADERS = {
    "transformers.modeling_utils": {"PreTrainedModel.from_pretrained": "load_transformers"},
    "diffusers.models.modeling_utils": {"ModelMixin.from_pretrained": "load_diffusers"},
    "diffusers.loaders.single_file_model": {
        "FromOriginalModelMixin.from_single_file": "load_diffusers"
    },
    "timm.models._factory": {"create_model": "load_timm"},
    "sentence_transformers": {"SentenceTransformer.__init__": "load_sentence_transformer"},
}


class _Finder:
    """Delegates to the other finders, and wraps a module's loaders after the module has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _LOADERS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (
            each.find_spec(name, path, target) for each in others if hasattr(each, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for path, handler in _LOADERS[module.__spec__.name].items():
            class_name, _, name = path.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            original = vars(owner).get(name) if owner else None
            if isinstance(original, classmethod):
                setattr(owner, name, classmethod(_wrap(original.__func__, handler)))
            elif original:
                setattr(owner, name, _wrap(original, handler))


def _wrap(original: Callable[..., Any], handler: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def load(*arguments: Any, **options: Any) -> Any:
        if loaders := _import_loaders():
            return getattr(loaders, handler)(original, *arguments, **options)
        return original(*arguments, **options)

    return load


@functools.cache
def _import_loaders() -> ModuleType | None:
    """Imports the wrappers from this copy of Resident, unless the program imported another."""
    try:
        if "resident" not in sys.modules:
            spec = importlib.util.spec_from_file_location("resident", f"{_PACKAGE}/__init__.py")
            assert spec
            assert spec.loader
            sys.modules["resident"] = package = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(package)
        return importlib.import_module("resident.torch._run_loaders")
    except Exception as error:
        print(f"resident: no model is shared in this Python: {error!r}", file=sys.stderr)
        return None


sys.meta_path.insert(0, _Finder())
