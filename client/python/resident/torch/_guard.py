"""Catches a write to shared memory before it faults, and makes a private copy or raises an error.

Only the methods and functions that write or create views are guarded. __torch_function__ would
catch more, such as `out=`, but would run Python in every operation that reads a weight. Even a bare
subclass slows each of those operations enough to show in tokens per second. So shared parameters
are ordinary Parameters, and the Parameter class gets the guarded methods once the first parameter
is shared.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FrameType
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from resident._tensor import Tensor
from resident.torch import _distributed
from resident.torch._bytes import have_same_bytes
from resident.torch._memory import Memory, Policy, SharedTensor, as_plain, memory_of, strided

# These methods also end in an underscore, but change only how a tensor views its memory.
_RESHAPING = {
    *("as_strided_", "detach_", "rename_", "requires_grad_", "set_", "share_memory_", "squeeze_"),
    *("swapaxes_", "swapdims_", "t_", "transpose_", "unsqueeze_"),
}
_OPERATORS = "add and floordiv lshift mod mul or pow rshift sub truediv xor"
_WRITING = [
    *(name for name in dir(torch.Tensor) if name[0] != "_" == name[-1] and name not in _RESHAPING),
    *(f"__i{operator}__" for operator in _OPERATORS.split()),
    "__setitem__",
]
_VIEWING = """
    __getitem__ adjoint as_strided broadcast_to chunk detach diagonal dsplit expand expand_as
    flatten hsplit moveaxis movedim narrow permute ravel reshape reshape_as select split
    split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind unflatten unfold
    unsqueeze view view_as vsplit"""
_VIEWING_ATTRIBUTES = ("H", "T", "data", "mH", "mT", "real")


def guard_tensor(tensor: torch.Tensor, memory: Memory) -> torch.Tensor:
    """Guards a tensor that lies in `memory`, and returns it."""
    kind: Any = type(tensor)
    if kind is torch.Tensor:
        tensor.__class__ = SharedTensor
    elif isinstance(tensor, torch.nn.Parameter):
        _guard_parameters()
    elif kind is not SharedTensor:
        _guard_subclass(kind)
    memory.track(tensor)
    return tensor


def _may_copy(memory: Memory) -> bool:
    if memory.policy != "read-only":
        return memory.policy != "fixed"
    frame: FrameType | None = sys._getframe()
    while frame:
        in_forward_pass = frame.f_code.co_name in ("forward", "_call_impl")
        if in_forward_pass or frame.f_globals.get("__name__") == "transformers.trainer":
            return True
        frame = frame.f_back
    return False


def _prepare_write(tensor: torch.Tensor, memory: Memory, how: str) -> None:
    if not _may_copy(memory):
        raise RuntimeError(
            f"{how} would write to {memory.block.name!r}, which is shared with other processes"
            " and read-only. Change a clone(). For a module, make the change in its builder,"
            " or name the tensor in private=."
        )
    memory.make_private(tensor, f"the program wrote to it with {how}")


def _changes_nothing(tensor: torch.Tensor, source: object = None, *_: object) -> bool:
    """Whether copy_ can be skipped, as when a checkpoint is loaded into a frozen base."""
    is_plain_copy = isinstance(source, torch.Tensor) and not torch.is_grad_enabled()
    return is_plain_copy and have_same_bytes(tensor, source)


def _writing(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def guarded(self: torch.Tensor, /, *arguments: Any, **options: Any) -> Any:
        if not torch.compiler.is_compiling() and (memory := memory_of(self)):
            reloads = name == "copy_" and memory.policy != "copy-on-write" and _may_copy(memory)
            if reloads and _changes_nothing(self, *arguments):
                return self
            _prepare_write(self, memory, name)
        return method(self, *arguments, **options)

    return guarded


def _writing_function(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Guards a function that writes to its first argument, a tensor or a list of tensors."""

    @functools.wraps(function)
    def guarded(*arguments: Any, **options: Any) -> Any:
        if not torch.compiler.is_compiling():
            first = arguments[0] if arguments else options.get("tensor", options.get("input"))
            for tensor in first if isinstance(first, list | tuple) else (first,):
                if memory := memory_of(tensor):
                    _prepare_write(tensor, memory, name)
        return function(*arguments, **options)

    return guarded


def _viewing(method: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(self: torch.Tensor, /, *arguments: Any, **options: Any) -> Any:
        result = method(self, *arguments, **options)
        if not torch.compiler.is_compiling():
            for view in result if isinstance(result, tuple) else (result,):
                if memory := memory_of(view):
                    guard_tensor(view, memory)
        return result

    return guarded


def _set_data(self: torch.Tensor, data: torch.Tensor) -> None:
    torch.Tensor.data.__set__(self, data)
    if not torch.compiler.is_compiling() and (memory := memory_of(self)):
        memory.track(self)


def _check_step(optimizer: torch.optim.Optimizer, *arguments: object) -> None:
    """Guards an optimizer's step, whose fused kernels write without calling a tensor's methods."""
    for group in () if torch.compiler.is_compiling() else optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None and (memory := memory_of(weight)):
                _prepare_write(weight, memory, f"{type(optimizer).__name__}.step")


def _fixed_memory_of(tensor: torch.Tensor, cause: str) -> Memory | None:
    """Returns the tensor's shared memory, before a use that may write to it later.

    Under `resident run` such a use must get private memory, so this makes a copy and returns None.
    """
    memory = memory_of(tensor)
    if memory and memory.policy == "transparent":
        memory.make_private(tensor, cause)
        return None
    return memory


def _send(tensor: torch.Tensor) -> Any:
    """Pickles a tensor for multiprocessing. The receiving process maps the same memory."""
    memory = _fixed_memory_of(tensor, "it was sent to another process")
    if memory is None:
        return reduce_tensor(as_plain(tensor) if type(tensor) is SharedTensor else tensor)
    view = tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return _receive, (memory.block, memory.policy, view, is_parameter, tensor.requires_grad)


def _receive(
    block: Tensor, policy: Policy, view: Any, is_parameter: bool, requires_grad: bool
) -> torch.Tensor:
    memory = Memory(block, policy)
    tensor = strided(memory.map(), *view)
    return guard_tensor(
        torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor, memory
    )


def _numpy(self: torch.Tensor, **options: bool) -> Any:
    is_shared = self.is_cpu and _fixed_memory_of(self, "it was given to numpy")
    array = torch.Tensor.numpy(self, **options)
    if is_shared:
        array.flags.writeable = False
    return array


def _dlpack(self: torch.Tensor, /, *arguments: Any, **options: Any) -> Any:
    _fixed_memory_of(self, "it was exported by DLPack")
    return torch.Tensor.__dlpack__(self, *arguments, **options)


def _share_memory(self: torch.Tensor) -> torch.Tensor:
    if not self.is_cpu or _fixed_memory_of(self, "share_memory_ moved it"):
        return self
    return torch.Tensor.share_memory_(self)


def _clear_sequence_slot(kind: Any) -> None:
    """Stops Python from treating `kind` as a sequence because it defines its own __getitem__.

    Python has no API for this. Without it, torch.tensor([a, b]) would fail on scalar tensors, and
    add an axis to tensors of one element.
    """
    tp_as_sequence = id(kind) + object.__basicsize__ + 11 * ctypes.sizeof(ctypes.c_void_p)
    sq_item = 3
    ctypes.POINTER(ctypes.c_void_p).from_address(tp_as_sequence)[sq_item] = None
    for subclass in kind.__subclasses__():
        if subclass.__getitem__ is kind.__getitem__:
            _clear_sequence_slot(subclass)


def _guard_class(kind: Any) -> None:
    """Installs the guarded methods. They behave as before for a tensor in private memory."""
    for name in _WRITING:
        setattr(kind, name, _writing(name, getattr(torch.Tensor, name)))
    for name in _VIEWING.split():
        setattr(kind, name, _viewing(getattr(torch.Tensor, name)))
    for name in _VIEWING_ATTRIBUTES:
        attribute = getattr(torch.Tensor, name)
        setter = _set_data if name == "data" else attribute.__set__
        setattr(kind, name, property(_viewing(attribute.__get__), setter))
    kind.numpy, kind.__dlpack__, kind.share_memory_ = _numpy, _dlpack, _share_memory
    _clear_sequence_slot(kind)
    ForkingPickler.register(kind, _send)


@functools.cache
def _guard_subclass(kind: type) -> None:
    for name in _WRITING:
        setattr(kind, name, _writing(name, getattr(kind, name)))


@functools.cache
def _guard_parameters() -> None:
    _guard_class(torch.nn.Parameter)
    for name in dir(torch._C._VariableFunctions):
        is_public = name.startswith("_foreach_") or not name.startswith("_")
        if name.endswith("_") and is_public and name not in _RESHAPING and name in vars(torch):
            setattr(torch, name, guarded := _writing_function(name, getattr(torch, name)))
            torch.jit._builtins._register_builtin(guarded, f"aten::{name}")  # For TorchScript.
    torch.nn.init.eye_ = _writing_function("eye_", torch.nn.init.eye_)  # eye_ writes through out=.
    _distributed.guard_collectives()


_guard_class(SharedTensor)
register_optimizer_step_pre_hook(_check_step)
