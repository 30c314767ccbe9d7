"""Suspends a model's shared weights, and makes using them an error until they are resumed."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar

import torch

from resident import _suspension
from resident._hints import Hints
from resident._lease import Lease
from resident.torch._contents import Contents
from resident.torch._memory import memory_of, plain_dispatch

Model = TypeVar("Model")

# These describe a tensor without reading it or making a view of it.
_DESCRIBING = {
    *("__hash__", "__len__", "data_ptr", "device", "dim", "dtype", "element_size", "get_device"),
    *("grad", "is_contiguous", "is_cpu", "is_cuda", "is_floating_point", "is_leaf", "is_meta"),
    *("itemsize", "layout", "nbytes", "ndim", "nelement", "numel", "requires_grad", "shape"),
    *("size", "stride"),
}

# Searching a large model takes longer than suspending it, so each is searched only once. The key is
# the model's id, since a pipeline may not be hashable.
_leases: dict[int, list[weakref.ref[Lease]]] = {}
_forwards_lock = threading.Lock()


def suspend(model: object) -> None:
    """Lets the server evict a model's shared weights from the GPU. See `Dataset.suspend`.

    Until it is resumed, calling the model or using its weights raises RuntimeError. Private tensors
    stay on the GPU. Replaying a CUDA graph that reads the weights is not checked, and faults.

    Args:
        model: What `share` or `from_pretrained` returned, or anything that holds such a model.

    Raises:
        ValueError: The model has no shared tensor.
    """
    _suspension.suspend(_leases_of(model))


def resume(model: object, *, hints: Hints | None = None, timeout: float | None = None) -> None:
    """Brings a model's weights back to the same addresses. See `Dataset.resume`."""
    _suspension.resume(_leases_of(model), hints, timeout)


@contextlib.contextmanager
def resumed(
    model: Model, *, hints: Hints | None = None, timeout: float | None = None
) -> Iterator[Model]:
    """Resumes a suspended model for one request. See `Dataset.resumed`."""
    with _suspension.resumed(_leases_of(model), hints, timeout):
        yield model


def _refuse(*_arguments: object, **_options: object) -> NoReturn:
    raise RuntimeError(
        "the model is suspended. Use it within `with resident.torch.resumed(model):`, or call"
        " resident.torch.resume first."
    )


class _SuspendedForward:
    """Stands in for a module's `forward`. Compiled code would not notice its tensors' classes."""

    def __init__(self, own_forward: object) -> None:
        self.own_forward = own_forward  # It is None unless the instance had one.
        self.suspended_leases = 0

    __call__ = _refuse


@functools.cache
def _suspended_class(kind: type) -> type:
    def torch_function(
        _kind: type, function: Any, _types: object, arguments: Any = (), options: Any = None
    ) -> object:
        is_attribute = function.__name__ == "__get__"
        name = getattr(function.__self__, "__name__", "") if is_attribute else function.__name__
        if name not in _DESCRIBING:
            _refuse()
        with plain_dispatch():
            return function(*arguments, **(options or {}))

    members = {
        "__torch_function__": classmethod(torch_function),
        "__repr__": lambda self: f"<suspended {self.dtype}{list(self.shape)} on {self.device}>",
    }
    return type(kind)(f"Suspended{kind.__name__}", (kind,), members)


class _Guard:
    """Disables a suspended lease's tensors, and the outermost modules that hold them."""

    def __init__(self) -> None:
        self.tensors: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self.modules: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()

    def __call__(self, is_suspended: bool) -> None:
        for tensor in self.tensors.values():
            kind: Any = type(tensor)
            tensor.__class__ = _suspended_class(kind) if is_suspended else kind.__bases__[0]
        with _forwards_lock:
            for module in self.modules:
                attributes = module.__dict__
                forward = attributes.get("forward")
                if not isinstance(forward, _SuspendedForward):
                    if not is_suspended:
                        continue  # The program has replaced it meanwhile.
                    forward = attributes["forward"] = _SuspendedForward(forward)
                forward.suspended_leases += 1 if is_suspended else -1
                if forward.suspended_leases == 0:
                    del attributes["forward"]
                    if forward.own_forward is not None:
                        attributes["forward"] = forward.own_forward


def _leases_of(model: object) -> list[Lease]:
    known = [lease for reference in _leases.get(id(model), ()) if (lease := reference())]
    if not known:
        known = _find_and_guard(model)
        with contextlib.suppress(TypeError):  # A tuple, list or dict is searched every time.
            weakref.finalize(model, _leases.pop, id(model), None)
            _leases[id(model)] = [weakref.ref(lease) for lease in known]
    return known


def _find_and_guard(model: object) -> list[Lease]:
    with plain_dispatch():
        contents = Contents(model)
        memories = [memory_of(found.tensor) for found in contents.tensors]
    paths: dict[Lease, list[str]] = {}
    tensors: dict[Lease, dict[int, torch.Tensor]] = {}
    for found, memory in zip(contents.tensors, memories, strict=True):
        if memory:
            paths.setdefault(memory.block._lease, []).extend(found.paths)
            tensors.setdefault(memory.block._lease, {})[id(found.tensor)] = found.tensor
    if not tensors:
        raise ValueError(
            f"this {type(model).__name__} has no shared tensor. Get the model from"
            " resident.torch.share or resident.torch.from_pretrained."
        )
    for lease, own in tensors.items():
        with lease.suspension.changing_guard() as state:
            guard = state.guard = state.guard if isinstance(state.guard, _Guard) else _Guard()
            guard.tensors.update(own)
            guard.modules.update(_outermost_modules(contents, paths[lease]))
    return list(tensors)


def _outermost_modules(contents: Contents, tensor_paths: list[str]) -> Iterator[torch.nn.Module]:
    for parts in (path.split(".") for path in tensor_paths):
        owners = (".".join(parts[:length]) for length in range(len(parts)))
        if (owner := next((path for path in owners if path in contents.modules), None)) is not None:
            yield contents.modules[owner]
