"""An open dataset."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from resident import _native, _suspension
from resident._hints import Hints
from resident._lease import Lease, acquire, milliseconds
from resident._progress import Progress
from resident._tensor import Tensor, device_name

if TYPE_CHECKING:
    import cupy
    import jax
    import torch
    from numpy.typing import NDArray


class Dataset(Mapping[str, Tensor]):
    """A mapping from names to tensors in shared memory. Get one from `resident.open`.

    The lease ends when the dataset is closed or dropped and its last view is gone, so a tensor
    never dangles. A file's single unnamed array is called "data". A pickled Dataset contains no
    data. Unpickling maps the same version again, which works while that version is current or has a
    reader.

    Attributes:
        name: The name that `resident ls` shows.
        device: Either "cpu" or "cuda:N", by this process's ordinals.
        metadata: The entries of a safetensors or GGUF header, or those given to `publish`. GGUF's
            numbers and arrays are JSON.
    """

    def __init__(self, lease: Lease) -> None:
        self.name: str = lease.identity.name
        self.version: int = lease.identity.version
        self.device: str = device_name(lease.ordinal)
        self.nbytes: int = lease.nbytes
        self.metadata: dict[str, str] = dict(lease.metadata)
        self._identity = lease.identity
        self._lease: Lease | None = lease
        self._tensors = {info.name: Tensor(lease, i) for i, info in enumerate(lease.tensors)}

    def torch(self) -> dict[str, torch.Tensor]:
        """Views of every tensor. See `Tensor.torch`."""
        from resident.torch._memory import views_of

        return dict(zip(self, views_of(self._open().values()), strict=True))

    def cupy(self) -> dict[str, cupy.ndarray]:
        """Views of every tensor. See `Tensor.cupy`."""
        return {name: tensor.cupy() for name, tensor in self._open().items()}

    def jax(self) -> dict[str, jax.Array]:
        """Views of every tensor. See `Tensor.jax`."""
        return {name: tensor.jax() for name, tensor in self._open().items()}

    def numpy(self) -> dict[str, NDArray[Any]]:
        """Views of every tensor. See `Tensor.numpy`."""
        return {name: tensor.numpy() for name, tensor in self._open().items()}

    def is_outdated(self) -> bool:
        """Asks the server whether the name has a newer version."""
        try:
            current = _native.current_version(socket=self._identity.socket, name=self.name)
        except FileNotFoundError:
            return False
        return current > self.version

    def wait_for_update(self, timeout: float | None = None) -> Dataset:
        """Waits until the name has a newer version, and opens it. This dataset is unchanged.

        Raises:
            TimeoutError: There is no newer version after `timeout` seconds.
        """
        socket, name, version, device, kind, gpu_bytes = self._identity
        with Progress(name) as progress:
            _native.watch(
                socket=socket,
                name=name,
                version=version,
                timeout_ms=milliseconds(timeout),
                on_wait=progress.on_wait,
            )
        return Dataset(acquire(socket, name, device, kind, gpu_bytes=gpu_bytes))

    def suspend(self) -> None:
        """Unmaps the data, so that the server may evict it from the GPU.

        The dataset keeps its addresses and its version, and can always be resumed. Until then,
        making a view raises RuntimeError, and reading an earlier view faults. This call waits for
        the process's work on the GPU. While a `resumed` block runs, it takes effect when that ends.
        """
        _suspension.suspend([self._held()])

    def resume(self, *, hints: Hints | None = None, timeout: float | None = None) -> None:
        """Maps the same bytes at the same addresses, so that views and CUDA graphs work again.

        Raises:
            MemoryError: The GPU is full, and the dataset is still suspended. Give `hints` a
                deadline to wait for memory.
        """
        _suspension.resume([self._held()], hints, timeout)

    @contextlib.contextmanager
    def resumed(
        self, *, hints: Hints | None = None, timeout: float | None = None
    ) -> Iterator[Dataset]:
        """Resumes a suspended dataset for a `with` block.

        Any number of threads may be in such blocks. The last to leave suspends the dataset again.
        A dataset that was not suspended stays as it is.
        """
        with _suspension.resumed([self._held()], hints, timeout):
            yield self

    def close(self) -> None:
        """Drops this object's reference to the lease. Tensors and views in use stay valid."""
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
        contents += ", suspended" * bool(self._lease and self._lease.suspension.is_suspended)
        state = "closed" if self._lease is None else contents
        return f"<resident.Dataset {self.name!r} version {self.version}: {state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._held(),)

    def _held(self) -> Lease:
        if self._lease is None:
            raise ValueError(f"the dataset {self.name!r} is closed")
        return self._lease

    def _open(self) -> dict[str, Tensor]:
        self._held()
        return self._tensors
