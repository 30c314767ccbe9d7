"""Wraps the parts of torch that move a model or begin to train it, for `resident run`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from resident.torch import _run_models
from resident.torch._memory import memory_of


class _Conversion(NamedTuple):
    device: torch.device | None = None
    dtype: torch.dtype | None = None
    has_format: bool = False


def _conversion_of_to(*arguments: Any, **options: Any) -> _Conversion:
    device, dtype, _, memory_format = torch._C._nn._parse_to(*arguments, **options)
    if dtype and not dtype.is_floating_point:
        raise TypeError("torch refuses or warns of this dtype")
    return _Conversion(device, dtype, memory_format is not None)


def _conversion_of_cuda(device: Any = None) -> _Conversion:
    return _Conversion(torch.device("cuda", torch.cuda._utils._get_device_index(device, True)))


_CONVERSIONS: dict[str, Callable[..., _Conversion]] = {
    "to": _conversion_of_to,
    "cuda": _conversion_of_cuda,
    "cpu": lambda: _Conversion(torch.device("cpu")),
    "half": lambda: _Conversion(dtype=torch.float16),
    "bfloat16": lambda: _Conversion(dtype=torch.bfloat16),
    "float": lambda: _Conversion(dtype=torch.float32),
    "double": lambda: _Conversion(dtype=torch.float64),
}


@functools.cache
def install() -> None:
    for name, read in _CONVERSIONS.items():
        setattr(Module, name, _converting(getattr(Module, name), read))
    _after(Module, "train", _on_train)
    _after(torch.optim.Optimizer, "add_param_group", _on_new_group)
    _after(torch.autograd, "backward", _on_backward)
    _after(torch.cuda, "empty_cache", lambda: None)


def _after(owner: Any, name: str, action: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        if not torch.compiler.is_compiling():
            action(*arguments, **options)
            _run_models.free_released()
        return result

    setattr(owner, name, wrapper)


def _converting(method: Callable[..., Any], read: Callable[..., _Conversion]) -> Callable[..., Any]:
    @functools.wraps(method)
    def convert(self: Module, *arguments: Any, **options: Any) -> Any:
        later = []
        models = {} if torch.compiler.is_compiling() else _run_models.models_in(self)
        for model, roots in models.items():
            try:
                conversion = _with_ordinal(read(*arguments, **options))
            except Exception:  # The method reports bad arguments itself.
                break
            if not _share_before(model, roots, conversion):
                later.append((model, roots))
        result = method(self, *arguments, **options)
        for model, roots in later:
            model.share_in_place(roots)
        if models:
            _run_models.free_released()
        return result

    return convert


def _share_before(
    model: _run_models.LoadedModel, roots: list[Module], conversion: _Conversion
) -> bool:
    """Shares the weights as the conversion would leave them, so that it has nothing to copy.

    Returns False if the conversion must run first, and its result must be shared afterwards.
    """
    device, dtype, has_format = conversion
    if model.refusal or not (has_format or _run_models.would_change(roots, device, dtype)):
        return True
    devices = {weight.device for root in roots for weight in root.parameters()}
    if device and device.type != "cuda" and any(each.type == "cuda" for each in devices):
        # The program may do so at every step, so the model is never shared again.
        model.refuse(roots, "the program moves it off the GPU")
        return True
    device = device or (devices.pop() if len(devices) == 1 else None)
    if has_format or not device or not _run_models.has_only_plain_tensors(roots):
        return False
    if _run_models.is_final(device):
        model.share(roots, device, dtype)
    return _run_models.is_final(device)


def _with_ordinal(conversion: _Conversion) -> _Conversion:
    if conversion.device == torch.device("cuda"):
        return conversion._replace(device=torch.device("cuda", torch.cuda.current_device()))
    return conversion


def _on_train(module: Module, mode: bool = True) -> None:
    """Makes trainable weights private. Frozen weights, such as an adapter's base, stay shared."""
    if mode and (model := _run_models.model_of(module)):
        model.is_training = True
        _make_private(module.parameters(recurse=False), "it is being trained")


def _on_new_group(optimizer: torch.optim.Optimizer, *_: object, **options: object) -> None:
    groups = optimizer.param_groups[-1:]
    _make_private((weight for group in groups for weight in group["params"]), "it is being trained")


def _on_backward(*_: object, **options: object) -> None:
    trained = [weight for weight in _run_models.shared_parameters() if weight.grad is not None]
    _make_private(trained, "a backward pass gave it gradients")


def _make_private(weights: Iterable[torch.Tensor], cause: str) -> None:
    for weight in weights:
        memory = memory_of(weight)
        if memory and memory.policy == "transparent" and weight.requires_grad:
            memory.make_private(weight, cause)
