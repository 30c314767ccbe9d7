"""A dataset that is used while it loads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from resident import _native
from resident._dataset import Dataset
from resident._lease import Lease, Streaming, milliseconds
from resident._open import lease_on
from resident._progress import Progress
from resident._tensor import Tensor, device_name

if TYPE_CHECKING:
    import torch

_WHOLE = -1


def open_early(
    source: str | os.PathLike[str],
    *,
    first: Iterable[str] = (),
    wait_timeout: float | None = None,
    **options: Any,
) -> EarlyDataset:
    """Like `open`, and takes the same `options`, but returns while the server is still loading.

    Args:
        source: As for `open`.
        first: The tensors to load before the others, in this order. It is only a hint.
        wait_timeout: Seconds that a stream waits while no data arrives. By default 30.
    """
    names = (first,) if isinstance(first, str) else tuple(first)
    streaming = Streaming(False, names, 0, milliseconds(wait_timeout))
    return EarlyDataset(lease_on(source, streaming, **options))


class EarlyDataset(Mapping[str, Tensor]):
    """Tensors that are still loading. Get one from `resident.open_early`.

    Indexing blocks until that tensor has arrived. `torch` and `tensor` make a stream wait instead.
    If the load fails, the stream continues with undefined bytes, so its results are valid only
    after it has finished and `check` has passed.
    """

    def __init__(self, lease: Lease) -> None:
        self.name: str = lease.identity.name
        self.device: str = device_name(lease.ordinal)
        self.nbytes: int = lease.nbytes
        self.metadata: dict[str, str] = dict(lease.metadata)
        self._held: Lease | None = lease
        self._indices = {info.name: index for index, info in enumerate(lease.tensors)}

    @property
    def arrived(self) -> int:
        """The number of bytes loaded. It reaches `nbytes` only when the load has succeeded."""
        return _native.arrived(self._lease.handle)

    def tensor(self, name: str, *, stream: int) -> Tensor:
        """Returns a tensor, and makes a CUDA stream wait for it. On the CPU the call blocks."""
        _native.await_on_stream(handle=self._lease.handle, index=self._indices[name], stream=stream)
        return self._unawaited(name)

    def torch(self, name: str) -> torch.Tensor:
        """Returns a torch view of a tensor, and makes torch's current stream wait for it."""
        return self.tensor(name, stream=self._torch_stream()).torch()

    def check(self) -> None:
        """Raises as `open` would if the load has failed, or a stream has given up waiting."""
        _native.check(self._lease.handle)

    def wait(self, timeout: float | None = None) -> Dataset:
        """Waits until the whole dataset has loaded, and returns it."""
        self._await(_WHOLE, timeout)
        return Dataset(self._lease)

    def close(self) -> None:
        """Drops this object's lease. The load continues, and tensors in use stay valid."""
        self._held = None

    def __enter__(self) -> EarlyDataset:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Tensor:
        self._await(self._indices[name], None)
        return self._unawaited(name)

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        state = self._held and f"{self.arrived:,} of {self.nbytes:,} bytes on {self.device}"
        return f"<resident.EarlyDataset {self.name!r}: {state or 'closed'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"{self!r} cannot be pickled. Pickle what its wait() returns.")

    @property
    def _lease(self) -> Lease:
        if self._held is None:
            raise ValueError(f"the dataset {self.name!r} is closed")
        return self._held

    def _await(self, index: int, timeout: float | None) -> None:
        with Progress(self.name) as progress:
            on_wait = progress.on_wait and (lambda *_: progress.show(self.arrived, self.nbytes))
            _native.wait(
                handle=self._lease.handle,
                index=index,
                timeout_ms=milliseconds(timeout),
                on_wait=on_wait,
            )

    def _unawaited(self, name: str) -> Tensor:
        return Tensor(self._lease, self._indices[name])

    def _await_all_on(self, stream: int) -> None:
        _native.await_on_stream(handle=self._lease.handle, index=_WHOLE, stream=stream)

    def _torch_stream(self) -> int:
        import torch

        ordinal = self._lease.ordinal
        return 0 if ordinal < 0 else torch.cuda.current_stream(ordinal).cuda_stream
