"""Opens, prefetches and removes the datasets that the server loads, and reclaims memory."""

import math
import operator
import os
from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, get_args

from resident import _commands, _lease, _native
from resident._dataset import Dataset
from resident._hints import Hints, deadline_ms
from resident._lease import Socket
from resident._progress import Progress
from resident._warnings import RawBytesWarning, warn

# In the order of resident_format.
Format = Literal[
    "auto",
    "raw",
    "npy",
    "safetensors",
    "gguf",
    "npz",
    "fbin",
    "ibin",
    "u8bin",
    "i8bin",
    "fvecs",
    "ivecs",
    "bvecs",
    "f16bin",
]
Handle = Literal["cuda-vmm", "cuda-ipc", "host"]

_FORMATS: dict[str | None, int] = {None: 0} | {
    name: number for number, name in enumerate(get_args(Format))
}
_HANDLES = {None: 0, "cuda-vmm": 1, "cuda-ipc": 2, "host": 3}


def open(
    source: str | os.PathLike[str],
    *,
    device: object = None,
    version: int | None = None,
    format: Format | None = None,
    dtype: object = None,
    shape: int | Sequence[int] | None = None,
    offset: int = 0,
    handle: Handle | None = None,
    gpu_bytes: int | None = None,
    hints: Hints | None = None,
    timeout: float | None = None,
    socket: Socket = None,
) -> Dataset:
    """Maps a dataset, which the server first loads if no process has asked for it before.

    Args:
        source: A file, a model's directory, a URL (https://, http://, s3://BUCKET/KEY or
            hf://OWNER/MODEL[@REVISION]) or a registered name. A string with no "/" is a name or a
            file in the working directory. It is an error if it is both and they are different data.
            A path or URL opens the file as it is now, and a name opens its latest version.
        device: "cuda:1", "cpu", an ordinal, a `torch.device` or a GPU's UUID. By default the
            current GPU, or the CPU if neither this process nor the server has one.
        version: An earlier version that is still resident. By default the current one.
        format: The file's format. By default it is detected from the extension or the first bytes,
            and an unrecognized file is raw bytes.
        dtype: The element type of raw bytes: "F32", "float32", or a numpy or torch dtype.
        shape: The shape of raw bytes. One length may be -1, which is inferred from the file's size.
        offset: Where in the file raw bytes begin.
        handle: The kind of memory handle. By default the kind that the dataset was registered with.
        gpu_bytes: Keeps only this many of the first bytes on the GPU, in multiples of 2 MiB. The
            rest is pinned host memory in the same array, which kernels read across the bus.
        hints: The priority, how long to wait for memory, and the memory to reserve besides.
        timeout: Seconds to wait for a load, which continues after a timeout. By default no limit.
        socket: The server's socket. By default $RESIDENT_SOCKET, or else that of the user's own
            server, which is started if necessary.

    Raises:
        A built-in exception, such as FileNotFoundError, ValueError, MemoryError, TimeoutError,
        ConnectionError, or BlockingIOError past a limit on leases or connections. If it comes from
        the server or the library, `reason` is its stable name.
    """
    how: dict[str, Any] = {"format": format, "dtype": dtype, "shape": shape, "offset": offset}
    how |= {"device": device, "version": version, "handle": handle, "hints": hints}
    dataset = Dataset(
        lease_on(source, None, gpu_bytes=gpu_bytes, timeout=timeout, socket=socket, **how)
    )
    if format in (None, "auto") and dtype is None and shape is None and not offset:
        _warn_if_unparsed(_as_typed(source), dataset)
    return dataset


def _warn_if_unparsed(source: str, dataset: Dataset) -> None:
    """Whoever registered a name has had the warning, so opening the name gives none."""
    notice = _native.raw_bytes_notice(os.fsencode(source))
    if notice and dataset.name != source and list(dataset) == ["data"]:
        warn(notice, RawBytesWarning)


def lease_on(
    source: str | os.PathLike[str],
    streaming: _lease.Streaming | None,
    *,
    device: object = None,
    version: int | None = None,
    format: Format | None = None,
    dtype: object = None,
    shape: int | Sequence[int] | None = None,
    offset: int = 0,
    handle: Handle | None = None,
    gpu_bytes: int | None = None,
    hints: Hints | None = None,
    timeout: float | None = None,
    socket: Socket = None,
) -> _lease.Lease:
    if version is not None and version < 1:
        raise ValueError(f"versions start at 1, not {version}")
    name, lengths, start = _raw_array(dtype, shape, offset)
    return _lease.acquire(
        _lease.socket_path(socket),
        _as_typed(source),
        device,
        _choose("handle", handle, _HANDLES),
        interpretation=_lease.Interpretation(
            _choose("format", format, _FORMATS), name, tuple(lengths), start
        ),
        version=version or 0,
        hints=hints,
        timeout=timeout,
        streaming=streaming,
        gpu_bytes=0 if gpu_bytes is None else max(byte_count("gpu_bytes", gpu_bytes), 1),
    )


def byte_count(argument: str, given: object) -> int:
    if not isinstance(given, SupportsIndex):
        raise TypeError(f"{argument} must be an integer, such as 8 << 30, not {given!r}")
    if not 0 <= operator.index(given) < 1 << 63:
        raise ValueError(f"{argument} must be a number of bytes, not {given}")
    return operator.index(given)


def prefetch(
    source: str | os.PathLike[str],
    *,
    device: object = None,
    format: Format | None = None,
    dtype: object = None,
    shape: int | Sequence[int] | None = None,
    offset: int = 0,
    handle: Handle | None = None,
    priority: int = 0,
    wait: bool = True,
    socket: Socket = None,
) -> None:
    """Asks the server to load what `open` would map, and raises the same errors.

    It does not touch CUDA, so it is safe before a fork, as under `gunicorn --preload`. The default
    device is the first GPU. Other loads take precedence, and nothing of a higher `priority` is
    evicted. With `wait=False`, the load continues after the call returns.
    """
    _choose("format", format, _FORMATS)
    _choose("handle", handle, _HANDLES)
    given = {"device": device, "format": format, "handle": handle}
    name, lengths, start = _raw_array(dtype, shape, offset)
    given |= {"dtype": name or None, "shape": lengths or None, "offset": start}
    flags = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
    flags += [f"--priority={Hints(priority=priority).priority:d}", *([] if wait else ["--no-wait"])]
    # Only the driver can resolve the device, so a subprocess makes the call. The source goes over
    # stdin, because every user can read a command line and a URL may contain a secret.
    typed = os.fsencode(_as_typed(source))
    _commands.run("prefetch", socket, "--json", *flags, "--source-on-stdin", "-", text=typed)


def reclaim(
    nbytes: int,
    *,
    device: object = None,
    promise: bool = False,
    priority: int = 0,
    deadline: float | None = None,
    socket: Socket = None,
) -> int:
    """Evicts idle datasets until `nbytes` are free, and returns the number of bytes evicted.

    With `promise`, the memory is reserved for this process, as for `Hints.private_bytes`. The other
    arguments are as for `open` and `Hints`.

    Raises:
        MemoryError: Evicting would not free enough memory, so nothing was evicted.
    """
    hints = Hints(priority=priority, deadline=deadline, private_bytes=nbytes)
    with Progress("memory") as progress:
        return _native.reclaim(
            socket=_lease.socket_path(socket),
            device=_lease.device_argument(device),
            nbytes=math.ceil(nbytes),
            promise=promise,
            priority=priority,
            deadline_ms=deadline_ms(hints),
            on_wait=progress.on_wait,
        )


def remove(name: str, *, socket: Socket = None) -> None:
    """Removes a name, and its durable copy. Its memory is freed when its last reader leaves."""
    _native.unregister(socket=_lease.socket_path(socket), name=name)


def _as_typed(source: str | os.PathLike[str]) -> str:
    path = os.path.expanduser(os.fsdecode(source))
    return path if isinstance(source, str) else os.path.join(".", path)  # pathlib drops the "./".


def _raw_array(
    dtype: object, shape: int | Sequence[int] | None, offset: int
) -> tuple[str, list[int], int]:
    name = "" if dtype is None else getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if not 0 <= offset < 1 << 63:
        raise ValueError(f"offset must be a position in the file, not {offset}")
    if shape is None:
        return name, [], operator.index(offset)
    lengths = [*map(operator.index, shape if isinstance(shape, Sequence) else [shape])]
    if not lengths or not all(-1 <= length < 1 << 63 for length in lengths):
        raise ValueError(f"shape must be one or more lengths, of which one may be -1, not {shape}")
    return name, lengths, operator.index(offset)


def _choose(argument: str, given: str | None, choices: dict[str | None, int]) -> int:
    if given not in choices:
        raise ValueError(f"{argument} must be one of {list(choices)}, not {given!r}")
    return choices[given]
