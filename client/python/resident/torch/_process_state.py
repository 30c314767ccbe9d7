"""Handles the side effects of building a model, which a pickle does not reproduce.

Unpickling skips constructors. So a later process runs transformers' own base constructor, which
registers the class. It then compares the code and the globals that the model's classes can reach
with those that the first process had after building. If anything differs, the pickle is not used.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from resident._fingerprint import fingerprint
from resident._origins import VersionOrigins

_SCALARS = (type(None), bool, int, float, str)

_SETTINGS: dict[str, Callable[[], object]] = {
    "the default dtype": torch.get_default_dtype,
    "the gradient mode": torch.is_grad_enabled,
    "the precision of matrix products": torch.get_float32_matmul_precision,
    "the use of deterministic algorithms": torch.are_deterministic_algorithms_enabled,
    "cudnn.allow_tf32": lambda: torch.backends.cudnn.allow_tf32,
    "cudnn.benchmark": lambda: torch.backends.cudnn.benchmark,
    "cudnn.deterministic": lambda: torch.backends.cudnn.deterministic,
    "the global forward hooks": lambda: [
        *torch.nn.modules.module._global_forward_hooks,
        *torch.nn.modules.module._global_forward_pre_hooks,
    ],
}


def settings() -> dict[str, object]:
    """Returns torch's process-wide settings that change a model's results."""
    values = dict.fromkeys(_SETTINGS)
    for name, get in _SETTINGS.items():
        with contextlib.suppress(RuntimeError):  # The setting was changed through a newer API.
            values[name] = get()
    return values


def describe(definitions: Iterable[Any]) -> dict[str, str]:
    """Returns a digest for each of the user's definitions and each library module with layers."""
    origins = VersionOrigins()
    digests: dict[str, str] = {}
    layers: dict[str, list[type]] = {}
    for each in definitions:
        if origins.is_users(each.__module__):
            digests[each.__qualname__] = fingerprint(each, lenient=True, origins=origins)
        elif isinstance(each, type) and torch.nn.Module in each.__mro__[1:]:
            layers.setdefault(each.__module__, []).append(each)
    for module, classes in layers.items():
        known = vars(sys.modules[module])
        # A class's simple attributes are left out, because libraries cache their findings there.
        simple = sorted(item for item in known.items() if _is_simple(*item))
        code = [_code_in(table) for table in (known, *map(vars, classes))]
        digests[module] = hashlib.sha256(ascii((simple, code)).encode()).hexdigest()
    return digests


def check(definitions: Iterable[Any], expected: dict[str, str]) -> None:
    for name, digest in describe(definitions).items():
        if expected.get(name) != digest:
            raise RuntimeError(f"{name}, or a global that it uses, is different once it is built")


def unmodified_configs(modules: Iterable[torch.nn.Module]) -> list[Any]:
    """Returns the unmodified generation configs, which transformers marks by a per-process hash."""
    configs = (vars(module).get("generation_config") for module in modules)
    hashed = (config for config in configs if hasattr(config, "_original_object_hash"))
    return [config for config in hashed if config and config._original_object_hash == hash(config)]


def mark_unmodified(config: Any) -> None:
    config._original_object_hash = hash(config)


def repeat_construction(modules: Iterable[torch.nn.Module]) -> None:
    """Repeats the known side effects of constructing these modules."""
    base: Any = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    registered = set()
    for module in modules:
        # A hook that is added later must not get the id of one that the module already has.
        for hooks in filter(None, map(vars(module).get, _HOOK_TABLES)):
            RemovableHandle.next_id = max(RemovableHandle.next_id, max(hooks) + 1)
        if isinstance(module, base):
            kind = type(module), module.config._attn_implementation
            if kind not in registered:
                registered.add(kind)
                blank = object.__new__(type(module))
                vars(blank)["can_generate"] = lambda: False  # This skips the generation settings.
                base.__init__(blank, copy.copy(module.config))


_HOOK_TABLES = [name for name in vars(torch.nn.Module()) if name.endswith("_hooks")]


def _is_simple(name: str, value: object) -> bool:
    return type(value) in _SCALARS and not name.startswith("__")


def _code_in(table: Any) -> list[tuple[str, str, str]]:
    """Lists the function or class that each name in `table` refers to."""
    entries = []
    for name, value in table.items():
        if isinstance(value, types.FunctionType):
            entries.append((name, str(value.__globals__.get("__name__")), value.__qualname__))
        elif isinstance(value, type):
            entries.append((name, value.__module__, value.__qualname__))
    return sorted(entries)
