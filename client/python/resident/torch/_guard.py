"""Tensors that raise a Python error where a write to shared memory would fault.

The guard is on the methods that write or make views, and on nothing else. __torch_function__ would
catch more, such as `out=`, but would put Python into every operation that reads a weight. Even a
bare subclass slows each of those enough to show in tokens a second. So shared parameters are
ordinary ones, and it is their class that gets the guarded methods, once there is one.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from resident._tensor import Tensor

# These end in an underscore too, but change only how a tensor sees its memory.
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


class Memory:
    """The block of a dataset behind a storage. That holds it, for as long as any tensor uses it.

    Attributes:
        copy_on_write: A write gives this process its own copy, as a module's buffers need.
    """

    __slots__ = ("_views", "block", "copy_on_write")

    def __init__(self, block: Tensor, copy_on_write: bool = False) -> None:
        self.block = block
        self.copy_on_write = copy_on_write
        self._views: weakref.WeakValueDictionary[int, torch.Tensor] | None = (
            weakref.WeakValueDictionary() if copy_on_write else None
        )

    def map(self) -> torch.Tensor:
        """The whole block, as a plain tensor with a storage of its own."""
        whole = unguarded(self.block)
        whole.untyped_storage()._resident = self
        return whole

    def adopt(self, tensor: torch.Tensor) -> torch.Tensor:
        """Takes a plain tensor or parameter that nothing else refers to yet."""
        if type(tensor) is torch.nn.Parameter:
            _guard(torch.nn.Parameter)
        else:
            tensor.__class__ = SharedTensor
        if self._views is not None:
            self._views[id(tensor)] = tensor
        return tensor

    def prepare_write(self, tensor: torch.Tensor, how: str) -> None:
        if self._views is None:
            raise RuntimeError(
                f"{how} would write to {self.block.name!r}, which is shared with other processes"
                " and read-only. Change a clone(). For a module, make the change in its builder,"
                " or name the tensor in private=."
            )
        with torch.inference_mode(False), torch.no_grad():
            own = tensor.untyped_storage().clone()
            for view in (tensor, *self._views.values()):
                if memory_of(view) is self:
                    view.set_(own, view.storage_offset(), view.size(), view.stride())


class _PassesForTensor(type(torch.Tensor)):  # type: ignore[misc]
    """torch tests `type(x) in (Tensor, Parameter)` where it means an ordinary tensor, as these are.

    torch.compile, for one, fails on the first call with any other class.
    """

    def __eq__(cls, other: object) -> bool:
        return cls is other or other is torch.Tensor

    def __hash__(cls) -> int:  # Tables by type, such as pickle's, still tell them apart.
        return id(cls)


class SharedTensor(torch.Tensor, metaclass=_PassesForTensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return _like(self, self.detach().clone())

    def __format__(self, specification: str) -> str:
        """torch formats one element as a number only if it is of the plain class."""
        return format(_plain(self), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """With its bytes, so that what torch.save writes needs no Resident."""
        return _plain(self).__reduce_ex__(protocol)


PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter, SharedTensor)


def views_of(blocks: Iterable[Tensor]) -> list[torch.Tensor]:
    """Memory.map and adopt for each, written out: this loop is half of the time to open a model."""
    views = []
    with torch.inference_mode(False):
        for block in blocks:
            view = torch._C._from_dlpack(block._capsule(False))
            view.untyped_storage()._resident = Memory(block)
            view.__class__ = SharedTensor
            views.append(view)
    return views


def unguarded(block: Tensor) -> torch.Tensor:
    # Given the block itself, torch would first look up a stream for it to ignore.
    capsule = block.__dlpack__()
    if torch.is_inference_mode_enabled():  # Autograd could not save it.
        with torch.inference_mode(False):
            return torch.from_dlpack(capsule)
    return torch.from_dlpack(capsule)


def strided(
    block: torch.Tensor, dtype: torch.dtype, offset: int, shape: Any, strides: Any
) -> torch.Tensor:
    """Another tensor in the same storage, from `offset` elements into it."""
    return block.new_empty(0, dtype=dtype).set_(block.untyped_storage(), offset, shape, strides)


def memory_of(tensor: torch.Tensor) -> Memory | None:
    if type(tensor) not in PLAIN_CLASSES or not torch._C._has_storage(tensor):  # As under vmap.
        return None
    return getattr(tensor.untyped_storage(), "_resident", None)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return _like(tensor, torch.Tensor.detach(tensor))


def _like(model: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    if isinstance(model, torch.nn.Parameter):
        return torch.nn.Parameter(data, model.requires_grad)
    return data.requires_grad_(model.requires_grad)


def _writing(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def guarded(self: torch.Tensor, /, *arguments: Any, **options: Any) -> Any:
        if not torch.compiler.is_compiling() and (memory := memory_of(self)):
            memory.prepare_write(self, name)
        return method(self, *arguments, **options)

    return guarded


def _viewing(method: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(self: torch.Tensor, /, *arguments: Any, **options: Any) -> Any:
        result = method(self, *arguments, **options)
        if not torch.compiler.is_compiling():
            for view in result if isinstance(result, tuple) else (result,):
                if type(view) is torch.Tensor and (memory := memory_of(view)):
                    memory.adopt(view)
        return result

    return guarded


def _check_step(optimizer: torch.optim.Optimizer, *arguments: object) -> None:
    """The fused and foreach kernels write without calling a tensor's methods."""
    for group in () if torch.compiler.is_compiling() else optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None and (memory := memory_of(weight)):
                memory.prepare_write(weight, f"{type(optimizer).__name__}.step")


def _send(tensor: torch.Tensor) -> Any:
    """To another process, by multiprocessing: it maps the same memory."""
    memory = memory_of(tensor)
    if memory is None:
        return reduce_tensor(_plain(tensor) if type(tensor) is SharedTensor else tensor)
    view = tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return _receive, (memory.block, memory.copy_on_write, view, is_parameter, tensor.requires_grad)


def _receive(
    block: Tensor, copy_on_write: bool, view: Any, is_parameter: bool, requires_grad: bool
) -> torch.Tensor:
    memory = Memory(block, copy_on_write)
    tensor = strided(memory.map(), *view)
    if is_parameter:
        tensor = torch.nn.Parameter(tensor, requires_grad)
    return memory.adopt(tensor)


def _numpy(self: torch.Tensor, **options: bool) -> Any:
    array = torch.Tensor.numpy(self, **options)
    if self.is_cpu and memory_of(self):
        array.flags.writeable = False
    return array


def _share_memory(self: torch.Tensor) -> torch.Tensor:
    return self if memory_of(self) else torch.Tensor.share_memory_(self)


def _make_no_sequence(kind: Any) -> None:
    """Python takes a class with a __getitem__ of its own for one, and has no way to say otherwise.

    torch.tensor([a, b]) would then fail on numbers, and add an axis to tensors of one element.
    """
    tp_as_sequence = id(kind) + object.__basicsize__ + 11 * ctypes.sizeof(ctypes.c_void_p)
    sq_item = 3
    ctypes.POINTER(ctypes.c_void_p).from_address(tp_as_sequence)[sq_item] = None
    for subclass in kind.__subclasses__():
        if subclass.__getitem__ is kind.__getitem__:
            _make_no_sequence(subclass)


def _guard(kind: Any) -> None:
    """For a tensor in private memory, each of these does what it did before."""
    if vars(kind).get("numpy") is _numpy:
        return
    for name in _WRITING:
        setattr(kind, name, _writing(name, getattr(torch.Tensor, name)))
    for name in _VIEWING.split():
        setattr(kind, name, _viewing(getattr(torch.Tensor, name)))
    for name in _VIEWING_ATTRIBUTES:
        attribute = getattr(torch.Tensor, name)
        setattr(kind, name, property(_viewing(attribute.__get__), attribute.__set__))
    kind.numpy, kind.share_memory_ = _numpy, _share_memory
    _make_no_sequence(kind)
    ForkingPickler.register(kind, _send)


_guard(SharedTensor)
register_optimizer_step_pre_hook(_check_step)
