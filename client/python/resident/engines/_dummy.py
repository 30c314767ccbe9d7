"""Runs an engine's loader without reading or allocating the large weights.

The checkpoint's large tensors are replaced by zeros, and the model's large parameters all lie in
one scratch buffer. Small tensors are read as usual, so the scales, indices and flags that come
from them are right.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from resident.engines._snapshot import has_memory
from resident.engines._storages import LARGE, bytes_of, is_large, is_uniform, move_to

_POST_PROCESS = "process_weights_after_loading"


class DummyWeights(contextlib.ExitStack):
    """The context in which the engine constructs and loads the model."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._scratch = torch.UntypedStorage(0, device=device)

    def __enter__(self) -> DummyWeights:
        self.enter_context(register_module_parameter_registration_hook(self._on_new_parameter))
        return self

    def instead_of(
        self, checkpoint: Iterable[tuple[str, torch.Tensor]]
    ) -> Iterator[tuple[str, torch.Tensor]]:
        """The engines map a safetensors file, so a tensor that nobody reads costs nothing."""
        for name, tensor in checkpoint:
            if has_memory(tensor) and tensor.nbytes >= LARGE:
                zeros = torch.empty(0, dtype=tensor.dtype, device=self._device)
                yield name, zeros.set_(self._scratch_of(tensor.nbytes), 0, tensor.shape)
            else:
                yield name, tensor

    def free_after_post_processing(self, model: torch.nn.Module) -> None:
        """Frees each layer's repacked parameters before the next layer makes its own.

        Other tensors keep their memory, since one may be a table that the engine has cached.
        """

        def process(method: Callable[..., Any], layer: Any, *more: Any, **options: Any) -> Any:
            result = method(layer, *more, **options)
            for parameter in filter(self._takes_memory, layer.parameters()):
                self._move_to_scratch(parameter)
            return result

        methods = (getattr(module, "quant_method", None) for module in model.modules())
        for method in {id(each): each for each in methods}.values():
            if hasattr(method, _POST_PROCESS) and _POST_PROCESS not in vars(method):
                wrapped = functools.partial(process, getattr(method, _POST_PROCESS))
                vars(method)[_POST_PROCESS] = wrapped
                self.callback(vars(method).pop, _POST_PROCESS)

    def _on_new_parameter(self, _module: object, _name: str, parameter: torch.Tensor) -> None:
        """A parameter that has been given values keeps them, since its constructor may use them."""
        with torch._C.DisableTorchFunction():
            if self._takes_memory(parameter):
                data = bytes_of(parameter)
                if is_uniform(data) and not data[:8].any():
                    self._move_to_scratch(parameter)

    def _takes_memory(self, tensor: torch.Tensor) -> bool:
        is_weight = has_memory(tensor) and tensor.device == self._device and is_large(tensor)
        return is_weight and tensor.untyped_storage().data_ptr() != self._scratch.data_ptr()

    def _move_to_scratch(self, tensor: torch.Tensor) -> None:
        move_to(tensor, self._scratch_of(tensor.untyped_storage().nbytes()))

    def _scratch_of(self, size: int) -> torch.UntypedStorage:
        """Each result is a storage of its own, since torch refuses a copy within one storage."""
        if size > self._scratch.nbytes():
            zeros = torch.zeros(size, dtype=torch.uint8, device=self._device)
            self._scratch = zeros.untyped_storage()
        return self._scratch[:size]
