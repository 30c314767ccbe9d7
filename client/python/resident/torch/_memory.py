"""Tracks the shared memory behind a tensor, and replaces it with a private copy on a write."""

from __future__ import annotations

import ctypes
import functools
import gc
import mmap
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch

from resident import _captures
from resident._dtypes import DTYPES
from resident._tensor import Tensor

# What a write does:
#   fixed          It is an error. This is for the views of a dataset.
#   read-only      It is an error, unless the model or a training framework makes it.
#   copy-on-write  It gives the process a private copy.
#   transparent    It gives a private copy, and so does training. This is for `resident run`.
Policy = Literal["fixed", "read-only", "copy-on-write", "transparent"]

# CPU kernels choose their order of summation by the address modulo this alignment.
ALIGNMENT = 64

# torch 2.9 and older have no DLPack codes for these dtypes.
_FLOAT8 = {name: dtype.ml_dtypes_name for name, dtype in DTYPES.items() if name.startswith("F8_")}

_copying = threading.RLock()


class Memory:
    """The dataset block behind a storage. The storage holds this object, and thereby the lease.

    Attributes:
        skew: The number of bytes in the block before the start of the storage.
        on_private: Called with the size and the cause when a private copy has been made.
    """

    __slots__ = ("_copy", "_hidden_uses", "_views", "block", "on_private", "policy", "skew")

    def __init__(self, block: Tensor, policy: Policy = "fixed", skew: int = 0) -> None:
        self.block = block
        self.policy = policy
        self.skew = skew
        self.on_private: Callable[[int, str], None] | None = None
        self._copy: torch.UntypedStorage | None = None
        self._views: dict[int, weakref.ref[torch.Tensor]] = {}
        self._hidden_uses = 0  # The storage's uses by tensors that only torch holds, as in a graph.

    def map(self) -> torch.Tensor:
        """Returns the whole block as a plain tensor with its own storage."""
        whole = unguarded(self.block)
        if self.policy == "transparent" and whole.is_cpu:
            _let_kernel_copy_on_write(self.block)
        if self.skew:
            whole = whole.new_empty(0, dtype=torch.uint8).set_(whole.untyped_storage()[self.skew :])
        whole.untyped_storage()._resident = self
        return whole

    def track(self, view: torch.Tensor) -> None:
        """Registers a view, so that it moves to the private copy if one is ever made."""
        if self.policy != "fixed" and id(view) not in self._views:
            self._views[id(view)] = weakref.ref(view, functools.partial(self._views.pop, id(view)))

    def make_private(self, tensor: torch.Tensor, cause: str) -> None:
        """Moves `tensor`, which lies in this memory, and its other views to one private copy."""
        self.block._lease.check_not_suspended()
        with _copying, torch.inference_mode(False), torch.no_grad(), plain_dispatch():
            if memory_of(tensor) is not self:
                return
            is_first, shared = self._copy is None, tensor.untyped_storage()
            if self._copy is None:
                own = torch.UntypedStorage(self.skew + shared.nbytes(), device=shared.device)
                self._copy = (own[self.skew :] if self.skew else own).copy_(shared)
            self.track(tensor)
            if _tensors_using(shared) > len(self._tracked()) + self._hidden_uses:
                Memory._track_every_view()
            for view in self._tracked():
                layout = view.storage_offset(), view.size(), view.stride()
                moved = torch.empty(0, dtype=view.dtype, device=view.device)
                set_data(view, moved.set_(self._copy, *layout))
        if is_first and self.on_private:
            self.on_private(self._copy.nbytes(), cause)

    def _tracked(self) -> list[torch.Tensor]:
        views = (view() for view in self._views.copy().values())
        return [view for view in views if view is not None and memory_of(view) is self]

    @staticmethod
    def _track_every_view() -> None:
        """Finds the views that no guard saw, such as `torch.t(w)`.

        This searches the whole heap, so one search updates every Memory.
        """
        storages = {}
        for each in gc.get_objects():
            if issubclass(type(each), torch.Tensor) and (memory := memory_of(each)):
                memory.track(each)
                storages[memory] = each.untyped_storage()
        for memory, storage in storages.items():
            memory._hidden_uses = _tensors_using(storage) - len(memory._tracked())


def _tensors_using(storage: torch.UntypedStorage) -> int:
    """Counts the storage's references, except for the one that its Python object holds."""
    if hasattr(torch._C, "_storage_Use_Count"):
        return int(torch._C._storage_Use_Count(storage._cdata)) - 1
    # Older CPU builds lack that function. Their reference count follows the vtable pointer.
    return ctypes.c_uint32.from_address(storage._cdata + ctypes.sizeof(ctypes.c_void_p)).value - 1


class _EqualsTensor(type(torch.Tensor)):  # type: ignore[misc]
    """Makes a class compare equal to torch.Tensor.

    torch tests `type(x) in (Tensor, Parameter)` to recognize ordinary tensors. With any other
    class, torch.compile, for example, fails on the first call.
    """

    def __eq__(cls, other: object) -> bool:
        return cls is other or other is torch.Tensor

    def __hash__(cls) -> int:  # Tables keyed by type, such as pickle's, still tell them apart.
        return id(cls)


class SharedTensor(torch.Tensor, metaclass=_EqualsTensor):
    """The class of a shared tensor that is not a parameter. _guard.py adds its guarded methods."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return _like(self, self.detach().clone())

    def __format__(self, specification: str) -> str:
        """Formats as a plain tensor, the only class whose scalars torch formats as numbers."""
        return format(as_plain(self), specification)

    def __repr__(self, **options: Any) -> str:
        return str(torch.Tensor.as_subclass(self, torch.Tensor).__repr__(**options))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles the bytes, so that a file from torch.save can be loaded without Resident."""
        return as_plain(self).__reduce_ex__(protocol)


PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter, SharedTensor)

# Within this context, a subclass's __torch_function__ is not called.
plain_dispatch = torch._C.DisableTorchFunctionSubclass


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether the tensor's subclass keeps its data in other tensors, as torchao's subclasses do."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def memory_of(tensor: Any) -> Memory | None:
    """Returns the Memory behind a tensor in shared memory, and None for any other value."""
    if type(tensor) in PLAIN_CLASSES:
        return _memory_behind(tensor)
    if not isinstance(tensor, torch.Tensor) or is_wrapper(tensor):
        return None
    with plain_dispatch():
        return _memory_behind(tensor)


def _memory_behind(tensor: torch.Tensor) -> Memory | None:
    has_storage = torch._C._has_storage(tensor)  # A tensor has no storage under vmap.
    return getattr(tensor.untyped_storage(), "_resident", None) if has_storage else None


def views_of(blocks: Iterable[Tensor]) -> list[torch.Tensor]:
    """Returns guarded views. Helpers are inlined, as this loop is half the time to open a model."""
    views = []
    with torch.inference_mode(False):
        for block in blocks:
            view = _from_dlpack(block)
            view.untyped_storage()._resident = Memory(block)
            view.__class__ = SharedTensor
            views.append(view)
    return views


def unguarded(block: Tensor) -> torch.Tensor:
    if torch.is_inference_mode_enabled():  # Autograd cannot save a tensor made in inference mode.
        with torch.inference_mode(False):
            return _from_dlpack(block)
    return _from_dlpack(block)


def strided(
    block: torch.Tensor, dtype: torch.dtype, offset: int, shape: Any, strides: Any
) -> torch.Tensor:
    """Returns a tensor in the storage of `block` that starts `offset` elements into it."""
    empty = torch.empty(0, dtype=dtype, device=block.device)
    return empty.set_(block.untyped_storage(), offset, shape, strides)


def set_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    """Replaces a tensor's memory. It stays the same object, with its attributes and hooks."""
    torch.Tensor.data.__set__(tensor, data)
    if type(tensor) is SharedTensor:
        tensor.__class__ = torch.Tensor


def as_plain(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a view of a SharedTensor that has the plain class."""
    return _like(tensor, torch.Tensor.detach(tensor))


def _like(model: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    if isinstance(model, torch.nn.Parameter):
        return torch.nn.Parameter(data, model.requires_grad)
    return data.requires_grad_(model.requires_grad)


def _from_dlpack(block: Tensor) -> torch.Tensor:
    float8 = _FLOAT8.get(block.dtype)
    view = torch._C._from_dlpack(block._capsule(False, as_unsigned=bool(float8)))
    if float8 and not hasattr(torch, float8):
        raise TypeError(f"torch {torch.__version__} has no dtype {float8}, which {block!r} has")
    return view.view(getattr(torch, float8)).detach() if float8 else view


def _let_kernel_copy_on_write(block: Tensor) -> None:
    """Makes a private host mapping writable, so that even an unguarded write gets its own page."""
    start = block.address - block.address % mmap.PAGESIZE
    size = ctypes.c_size_t(block.address + block.nbytes - start)
    if _libc.mprotect(ctypes.c_void_p(start), size, mmap.PROT_READ | mmap.PROT_WRITE):
        raise OSError(ctypes.get_errno(), f"cannot make the mapping of {block!r} copy-on-write")


_libc = ctypes.CDLL(None, use_errno=True)
_captures.watch_torch()
