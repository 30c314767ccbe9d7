"""Pickles and unpickles a model without its tensors."""

from __future__ import annotations

import contextlib
import gc
import io
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from resident.torch import _process_state
from resident.torch._guard import guard_tensor
from resident.torch._memory import PLAIN_CLASSES, is_wrapper, memory_of
from resident.torch._model_layout import ModelLayout


def dump(root: object, model_layout: ModelLayout) -> bytes:
    """Pickles `root`. Raises what pickle raises, and TypeError if a pickle would lose something."""
    if model_layout.contents.is_sharded:
        raise TypeError("each rank has its own part of a DTensor")
    tensors = model_layout.tensors
    indices = {id(tensor): index for index, tensor in enumerate(tensors)}
    definitions: dict[object, None] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> object:
            if isinstance(value, type | types.FunctionType):
                definitions[value] = None
            elif isinstance(value, torch.device) and value.type == "cuda":
                return "device"  # The device's ordinal may differ in another process.
            elif isinstance(value, torch.Tensor):
                _check_tensor(value, is_stored=id(value) in indices)
                index = indices.get(id(value))
                is_plain = index is None or type(value) in PLAIN_CLASSES
                return index if is_plain else (index, type(value))
            return None

        def reducer_override(self, value: Any) -> Any:
            # pickle looks a method up by name, and would lose one that was set on an instance.
            if isinstance(value, types.MethodType) and not _is_inherited(value):
                return _bind_method, (value.__func__, value.__self__)
            return NotImplemented

    stream = io.BytesIO()
    pickler = Pickler(stream, protocol=5)
    modules = list(model_layout.contents.modules.values())
    pickler.dump((root, [vars(tensor) for tensor in tensors]))
    used = list(definitions)
    configs = _process_state.unmodified_configs(modules)
    pickler.dump((modules, configs, used, _process_state.describe(used)))
    return stream.getvalue()


def load(data: bytes, tensors: list[torch.Tensor], device: str) -> Any:
    """Unpickles a model. Raises if the result might behave differently from the built model."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: Any) -> object:
            if isinstance(index, tuple):
                return _with_class(tensors[index[0]], index[1])
            return tensors[index] if isinstance(index, int) else torch.device(device)

    stream = io.BytesIO(data)
    unpickler = Unpickler(stream)
    root, attributes = unpickler.load()
    has_more = stream.tell() < len(data)  # A format 1 pickle contains only the module.
    more = unpickler.load() if has_more else ([*root.modules()], [], [], {})
    modules, configs, definitions, digests = more
    for tensor, own in zip(tensors, attributes, strict=True):
        vars(tensor).update(own)
    for module in modules:
        _intern_names(module)
    _process_state.repeat_construction(modules)
    for config in configs:
        _process_state.mark_unmodified(config)
    _process_state.check(definitions, digests)
    return root


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would cost more than creating a model's many objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _is_inherited(method: types.MethodType) -> bool:
    owner = method.__self__ if isinstance(method.__self__, type) else type(method.__self__)
    found = getattr(owner, getattr(method.__func__, "__name__", ""), None)
    return getattr(found, "__func__", found) is method.__func__


def _bind_method(function: Any, owner: object) -> types.MethodType:
    return types.MethodType(function, owner)


def _check_tensor(tensor: torch.Tensor, is_stored: bool) -> None:
    if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        raise TypeError("a tensor has a gradient hook")
    if not is_stored and not is_wrapper(tensor) and tensor.is_cuda:
        raise TypeError(f"a tensor of shape {list(tensor.shape)} on the GPU cannot be shared")


def _with_class(tensor: torch.Tensor, kind: type[torch.Tensor]) -> torch.Tensor:
    if type(tensor) in PLAIN_CLASSES:
        memory = memory_of(tensor)
        tensor.__class__ = kind
        if memory:
            guard_tensor(tensor, memory)
    return tensor


def _intern_names(module: torch.nn.Module) -> None:
    """Interns attribute names, because unpickled strings make a forward pass measurably slower."""
    for table in (module._parameters, module._buffers, module._modules, vars(module)):
        if table:
            entries = [(sys.intern(str(name)), value) for name, value in table.items()]
            table.clear()
            table.update(entries)
