"""Describes torch, CuPy, JAX and numpy arrays as bytes that can be copied into a dataset."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from resident._dtypes import BY_COMMON_NAME
from resident._tensor import Tensor


class Array(NamedTuple):
    """The source of one tensor of a new dataset.

    Attributes:
        strides: Empty for row-major order.
        locate: Returns the address of the finished bytes, and the object that owns them. The bytes
            are in host memory unless the argument is true, which also allows GPU memory.
        padding: The number of first bytes that are not read, and stay zero.
    """

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    locate: Callable[[bool], tuple[int, object]]
    padding: int = 0


def array_of_bytes(data: bytes) -> Array:
    address = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0
    return Array("U8", (len(data),), (), lambda gpu: (address, data))


def is_a(value: object, module: str, name: str) -> bool:
    """Like isinstance, but does not import the framework that defines the class."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_array(value: object) -> bool:
    kinds = [
        ("torch", "Tensor"),
        ("cupy", "ndarray"),
        ("jax", "Array"),
        ("numpy", "ndarray"),
        ("numpy", "generic"),
    ]
    return isinstance(value, Tensor) or any(is_a(value, *kind) for kind in kinds)


def as_array(name: str, value: Any) -> Array:
    if isinstance(value, Tensor):
        return Array(value.dtype, value.shape, value.strides, lambda gpu: _locate_own(value, gpu))
    if not is_array(value):
        raise TypeError(
            f"{name!r} is a {type(value).__name__}, not an array of torch, CuPy, JAX or numpy"
        )
    if is_a(value, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{name!r} would lose its mask. Give its data and its mask as two arrays.")
    if is_a(value, "torch", "Tensor"):
        if kind := unshareable_kind(value):
            raise TypeError(f"{name!r} is {kind}, which cannot be shared")
        common, locate = str(value.dtype).removeprefix("torch."), locate_torch
    else:
        common, locate = (
            value.dtype.name,
            _locate_cupy if is_a(value, "cupy", "ndarray") else _locate_numpy,
        )
    if common not in BY_COMMON_NAME:
        raise TypeError(
            f"{name!r} has the dtype {common}, and only numbers and booleans can be shared"
        )
    return Array(BY_COMMON_NAME[common], tuple(value.shape), (), lambda gpu: locate(value, gpu))


def unshareable_kind(tensor: Any) -> str | None:
    """Describes why a torch tensor is not plain strided bytes, or returns None if it is."""
    torch = sys.modules["torch"]
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        return "a tensor with no data yet"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "a sparse or nested tensor"
    if tensor.is_quantized:
        return "a tensor of torch's own quantised dtypes"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"a {type(tensor).__name__}"
    return None


def locate_torch(tensor: Any, allow_gpu: bool, /) -> tuple[int, object]:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    tensor = (tensor if allow_gpu and tensor.is_cuda else tensor.cpu()).contiguous()
    if tensor.is_cuda:
        sys.modules["torch"].cuda.synchronize(tensor.device)
    return tensor.data_ptr(), tensor


def _locate_cupy(array: Any, allow_gpu: bool) -> tuple[int, object]:
    with array.device as device:
        device.synchronize()  # The array may have been written on any stream.
        if not allow_gpu:
            return _locate_numpy(array.get(), allow_gpu)
        array = sys.modules["cupy"].ascontiguousarray(array)
        device.synchronize()
    return array.data.ptr, array


def _locate_numpy(array: Any, allow_gpu: bool) -> tuple[int, object]:
    """Also handles JAX arrays, which may be spread over devices or have any memory order."""
    import numpy

    array = numpy.asarray(array)
    array = numpy.ascontiguousarray(
        array, None if array.dtype.isnative else array.dtype.newbyteorder()
    )
    return array.ctypes.data, array


def _locate_own(tensor: Tensor, allow_gpu: bool) -> tuple[int, object]:
    if tensor.device == "cpu" or allow_gpu:
        return tensor.address, tensor
    raise TypeError(f'{tensor!r} cannot be copied to the host. Open it with device="cpu".')
