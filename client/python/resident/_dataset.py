"""An open dataset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from resident import _native
from resident._tensor import Tensor, device_name

if TYPE_CHECKING:
    import cupy
    import jax
    import torch
    from numpy.typing import NDArray


class Dataset(Mapping[str, Tensor]):
    """A mapping from names to tensors in shared memory. Get one from `resident.open`.

    The lease ends when the dataset is closed or dropped and its last view has gone, so no tensor
    is ever left dangling. The one array of an npy or raw file is called "data".

    Attributes:
        name: As `resident ls` shows it.
        device: Either "cpu" or "cuda:N", by this process's ordinals.
        metadata: The text entries of a safetensors header.
    """

    def __init__(self, lease: _native.Lease) -> None:
        name, version, ordinal, nbytes, tensors, metadata = _native.describe(lease)
        self.name: str = name
        self.version: int = version
        self.device: str = device_name(ordinal)
        self.nbytes: int = nbytes
        self.metadata: dict[str, str] = dict(metadata)
        self._lease: _native.Lease | None = lease
        self._tensors = {
            fields[0]: Tensor(*fields, lease, index, ordinal)
            for index, fields in enumerate(tensors)
        }

    def torch(self) -> dict[str, torch.Tensor]:
        """Views of every tensor. See `Tensor.torch`."""
        return {name: tensor.torch() for name, tensor in self._open().items()}

    def cupy(self) -> dict[str, cupy.ndarray]:
        """Views of every tensor. See `Tensor.cupy`."""
        return {name: tensor.cupy() for name, tensor in self._open().items()}

    def jax(self) -> dict[str, jax.Array]:
        """Views of every tensor. See `Tensor.jax`."""
        return {name: tensor.jax() for name, tensor in self._open().items()}

    def numpy(self) -> dict[str, NDArray[Any]]:
        """Views of every tensor. See `Tensor.numpy`."""
        return {name: tensor.numpy() for name, tensor in self._open().items()}

    def close(self) -> None:
        """Lets go of the lease. Tensors and views that are still in use stay valid."""
        self._lease = None
        self._tensors = {}

    def __enter__(self) -> Dataset:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Tensor:
        return self._open()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._open())

    def __len__(self) -> int:
        return len(self._open())

    def __repr__(self) -> str:
        count = len(self._tensors)
        contents = f"{count} tensor{'s' * (count != 1)}, {self.nbytes:,} bytes on {self.device}"
        state = "closed" if self._lease is None else contents
        return f"<resident.Dataset {self.name!r} version {self.version}: {state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a dataset cannot be pickled. Call resident.open in each process.")

    def _open(self) -> dict[str, Tensor]:
        if self._lease is None:
            raise ValueError(f"the dataset {self.name!r} is closed")
        return self._tensors
