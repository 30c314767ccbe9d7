"""One tensor of a dataset, and its views in each framework."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from resident import _native
from resident._dtypes import BYTES, DTYPES, SUB_BYTE
from resident._lease import Lease

if TYPE_CHECKING:
    import cupy
    import jax
    import torch
    from numpy.typing import NDArray

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


def device_name(ordinal: int) -> str:
    return "cpu" if ordinal < 0 else f"cuda:{ordinal}"


class Tensor:
    """Read-only shared memory with a shape and a dtype. Get one from a `Dataset`.

    The tensor and every view of it keep the dataset mapped. Writing to a view faults in the writing
    process, so clone a view before changing it. A view of a quantised GGUF tensor is its bytes, row
    by row. A view of an F4 or F6 tensor is a flat array of its packed bytes.
    """

    __slots__ = ("__weakref__", "_index", "_lease")

    def __init__(self, lease: Lease, index: int) -> None:
        self._lease = lease
        self._index = index

    @property
    def name(self) -> str:
        return self._lease.tensors[self._index].name

    @property
    def dtype(self) -> str:
        """The dtype's name in safetensors or GGUF: "F32", "BF16", "U8", "Q4_K" and so on."""
        return self._lease.tensors[self._index].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._lease.tensors[self._index].shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides, in elements."""
        return self._lease.tensors[self._index].strides

    @property
    def address(self) -> int:
        """The address of the first element, on the tensor's device."""
        return self._lease.tensors[self._index].address

    @property
    def nbytes(self) -> int:
        return self._lease.tensors[self._index].nbytes

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N", by this process's ordinals."""
        return device_name(self._lease.ordinal)

    def torch(self) -> torch.Tensor:
        """A view of the same memory, whose in-place methods raise RuntimeError."""
        from resident.torch._memory import views_of

        return views_of([self])[0]

    def cupy(self) -> cupy.ndarray:
        """A view of the same memory, which must be on a GPU."""
        if self._lease.ordinal < 0:
            raise TypeError(f"{self!r} is in host memory, where CuPy cannot use it. Try numpy().")
        import cupy

        return cupy.from_dlpack(self)

    def jax(self) -> jax.Array:
        """A view of the same memory. 64-bit dtypes are kept, since narrowing them would copy."""
        import jax

        if jax.__version_info__ >= (0, 8):
            with jax.enable_x64(True):
                return jax.dlpack.from_dlpack(self)
        # Older versions of JAX misread any order but row-major, so other orders cost a copy.
        axes = sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])
        with jax.experimental.enable_x64(True):
            if axes == sorted(axes) or not self.nbytes:
                return jax.dlpack.from_dlpack(self)
            layout = [self.shape[axis] for axis in axes] + [self.strides[axis] for axis in axes]
            row_major = SimpleNamespace(
                __dlpack__=lambda **_: self._capsule(False, layout=layout),
                __dlpack_device__=self.__dlpack_device__,
            )
            return jax.dlpack.from_dlpack(row_major).transpose(*map(axes.index, sorted(axes)))

    def numpy(self) -> NDArray[Any]:
        """A view of the same memory, which must be the host's. BF16 and F8 need ml_dtypes."""
        if self._lease.ordinal >= 0:
            raise TypeError(
                f'{self!r} is on a GPU, where numpy cannot read it. Open it with device="cpu".'
            )
        import numpy

        array = numpy.asarray(SimpleNamespace(__array_interface__=self._interface(), owner=self))
        if name := DTYPES.get(self.dtype, BYTES).ml_dtypes_name:
            import ml_dtypes

            return array.view(getattr(ml_dtypes, name))
        return array

    def __repr__(self) -> str:
        return f"<resident.Tensor {self.name!r}: {self.dtype}{list(self.shape)} on {self.device}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._lease.ordinal < 0 else (_DLPACK_CUDA, self._lease.ordinal)

    def __dlpack__(
        self,
        *,
        stream: object = None,  # The bytes are complete, so no stream has to wait for them.
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and dl_device != self.__dlpack_device__()):
            raise BufferError(f"{self!r} gives only views on its own device. Copy such a view.")
        return self._capsule(max_version is not None and max_version[0] >= 1)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._lease.ordinal >= 0 or not self._has_numpy_dtype():
            raise AttributeError("__array_interface__ is for numpy's dtypes in host memory")
        return self._interface()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._lease.ordinal < 0 or not self._has_numpy_dtype():
            raise AttributeError("__cuda_array_interface__ is for numpy's dtypes on a GPU")
        return self._interface() | {"data": (self.address if self.nbytes else 0, True)}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        # numpy calls this if there is no array interface. Without it, numpy would wrap the tensor
        # in an object array.
        view = self.numpy()
        return view.__array__(view.dtype if dtype is None else dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._lease, self._index)

    def _capsule(
        self, versioned: bool, as_unsigned: bool = False, layout: Sequence[int] = ()
    ) -> object:
        """Returns a DLPack capsule.

        With `as_unsigned`, the elements are exported as unsigned integers of the same size.
        `layout` is a shape followed by strides, which replace the tensor's own.
        """
        lease, index = self._lease, self._index
        lease.check_not_suspended()
        dtype = DTYPES.get(lease.tensors[index].dtype)
        code, bits, _, _ = dtype or BYTES
        layout = layout if dtype else [*self._byte_shape(), *self._byte_strides()]
        code = BYTES.dlpack_code if as_unsigned else code
        return _native.to_dlpack(
            lease=lease,
            handle=lease.handle,
            index=index,
            code=code,
            bits=bits,
            layout=tuple(layout),
            versioned=versioned,
        )

    def _byte_shape(self) -> tuple[int, ...]:
        rows = math.prod(self.shape[:-1])
        if self.dtype in SUB_BYTE:
            return (self.nbytes,)
        return (*self.shape[:-1], self.nbytes // rows if rows else 0)

    def _byte_strides(self) -> list[int]:
        shape = self._byte_shape()
        return [math.prod(shape[axis + 1 :]) or 1 for axis in range(len(shape))]

    def _has_numpy_dtype(self) -> bool:
        return not DTYPES.get(self.dtype, BYTES).ml_dtypes_name

    def _interface(self) -> dict[str, Any]:
        self._lease.check_not_suspended()
        _, bits, typestr, _ = DTYPES.get(self.dtype, BYTES)
        packed = self.dtype not in DTYPES
        return {
            "version": 3,
            "data": (self.address, True),
            "typestr": typestr,
            "shape": self._byte_shape() if packed else self.shape,
            "strides": None if packed else tuple(step * bits // 8 for step in self.strides),
        }
