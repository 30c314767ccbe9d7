"""The loader role."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from resident import _labels, _native
from resident._arrays import Array
from resident._changes import Base
from resident._dataset import Dataset
from resident._hints import Hints
from resident._lease import DURABLE, LOCAL, PUBLISH, Lease, Socket, acquire, socket_path
from resident._progress import Progress

_CHUNK_SIZE = 256 << 20  # Ctrl-C takes effect between writes of this size.
_REPORT_SECONDS = 0.1
_MAX_RESTARTS = 16

Parameters = ParamSpec("Parameters")
T = TypeVar("T")


class _ServerLostError(ConnectionError):
    """The server stopped, and an unsealed draft was lost with it."""

    @classmethod
    def like(cls, error: ConnectionError) -> _ServerLostError:
        lost = cls(*error.args)
        vars(lost).update(vars(error))
        return lost


@dataclasses.dataclass(frozen=True)
class Request:
    """The options of a call that may supply a dataset, as `get_or_create` describes them.

    Attributes:
        local: Other nodes are not asked for the dataset.
        labels: They say where the data came from, if this process supplies it.
    """

    name: str
    device: object = None
    durable: bool = False
    hints: Hints | None = None
    timeout: float | None = None
    socket: Socket = None
    local: bool = False
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def offer(self, key: str | None, use: Callable[[Draft], T]) -> T:
        """Offers to supply the dataset for `key` or, without a key, the name's next version.

        `use` is called again if the server restarts before the seal. If `use` leaves the draft
        unsealed, the next process takes over at once, even if a traceback still refers to the
        draft, as in a notebook.
        """

        def attempt() -> T:
            draft = Draft(self.name, self._acquire(key, PUBLISH if key is None else 0), self.labels)
            try:
                return use(draft)
            finally:
                if draft.lease.is_loader:
                    _native.abandon(draft.lease.handle)

        for _ in range(_MAX_RESTARTS):
            with contextlib.suppress(_ServerLostError):
                return attempt()
        return attempt()

    def without_private_bytes(self) -> Request:
        """Returns the request for a call's later acquires, which must not reserve memory again."""
        hints = self.hints and dataclasses.replace(self.hints, private_bytes=0)
        return dataclasses.replace(self, hints=hints)

    def find(self, key: str) -> Lease | None:
        """Returns a lease on the dataset with this key, or None if there is no such dataset."""
        lease: Lease = self.offer(key, lambda draft: draft.lease)
        return None if lease.is_loader else lease

    def open(self, source: str) -> Lease:
        """Returns a lease on a file or a name, acquired with this request's options."""
        options: dict[str, Any] = {"hints": self.hints, "timeout": self.timeout}
        options["flags"] = LOCAL if self.local else 0
        return acquire(socket_path(self.socket), source, self.device, **options)

    def _acquire(self, key: str | None, flags: int) -> Lease:
        flags |= (DURABLE if self.durable else 0) | (LOCAL if self.local else 0)
        options: dict[str, Any] = {"hints": self.hints, "timeout": self.timeout, "flags": flags}
        return acquire(socket_path(self.socket), self.name, self.device, key=key, **options)


def _detect_server_loss(method: Callable[Parameters, T]) -> Callable[Parameters, T]:
    """Raises _ServerLostError in place of a ConnectionError.

    A reference cycle through either error would keep the callers' leases alive. A local variable
    for the new error would make one, and so would contextlib.contextmanager in Python 3.12.3.
    """

    @functools.wraps(method)
    def detecting(*arguments: Parameters.args, **options: Parameters.kwargs) -> T:
        try:
            return method(*arguments, **options)
        except ConnectionError as error:
            raise _ServerLostError.like(error) from None

    return detecting


class Draft:
    """A dataset that this process must load, unless another process already has."""

    def __init__(self, name: str, lease: Lease, labels: Mapping[str, str]) -> None:
        self.labels = dict(labels)
        self._name = name
        self._unchanged: set[str] = set()
        self.lease = lease

    @_detect_server_loss
    def allocate(self, arrays: Mapping[str, Array], base: Base | None = None) -> None:
        """Allocates a tensor for each array. It may be retried after a MemoryError."""
        tensors: list[_native.TensorSpec] = [
            {"name": name, "dtype": array.dtype, "shape": array.shape, "strides": array.strides}
            for name, array in arrays.items()
        ]
        unchanged = base.unchanged if base else ()
        _native.allocate(
            handle=self.lease.handle,
            tensors=tuple(tensors),
            base=base.lease.handle if base else None,
            unchanged=unchanged,
        )
        self._unchanged = set(unchanged)
        self._describe()

    @_detect_server_loss
    def complete(self, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> Dataset:
        """Writes the arrays into their allocated tensors, and seals the dataset."""
        handle, written, reported = self.lease.handle, 0, time.monotonic()
        labels = _labels.within_limits(self._dtype_label() | self.labels)
        with Progress(self._name) as progress:
            for index, array in enumerate(arrays.values()):
                size = self.lease.tensors[index].nbytes
                if self.lease.tensors[index].name in self._unchanged:
                    written += size
                    continue
                address, owner = array.locate(self.lease.ordinal >= 0)
                for start in range(array.padding, size, _CHUNK_SIZE):
                    piece = min(_CHUNK_SIZE, size - start)
                    _native.write(
                        handle=handle,
                        index=index,
                        start=start,
                        address=address + start,
                        nbytes=piece,
                    )
                    written += piece
                    if time.monotonic() > reported + _REPORT_SECONDS:
                        reported = time.monotonic()
                        _native.report_progress(handle=handle, nbytes=written)
                        progress.show(written, self.lease.nbytes)
                del owner
            _native.seal(
                handle=handle,
                metadata=tuple(itertools.chain(*metadata.items())),
                labels=tuple(itertools.chain(*labels.items())),
                on_wait=progress.on_wait,
            )
        self._describe()
        return Dataset(self.lease)

    def _dtype_label(self) -> dict[str, str]:
        """Lists the dtypes, with the one that has the most bytes first."""
        sizes: Counter[str] = Counter()
        for tensor in self.lease.tensors:
            if not tensor.name.startswith("@"):
                sizes[tensor.dtype] += tensor.nbytes
        return {"dtype": ", ".join(dtype for dtype, _ in sizes.most_common())} if sizes else {}

    def _describe(self) -> None:
        before, self.lease = self.lease, Lease(self.lease.handle, self.lease.identity.socket)
        self.lease.dependencies = before.dependencies
