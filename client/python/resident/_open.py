"""From Python's arguments to a lease, and from the library's errors to Python's."""

import math
import os
from typing import Literal

from resident import _native
from resident._dataset import Dataset

_FORMATS = {None: 0, "auto": 0, "raw": 1, "npy": 2, "safetensors": 3}
_HANDLES = {None: 0, "cuda-vmm": 1, "cuda-ipc": 2, "host": 3}

_BY_REASON: dict[str, type[Exception]] = {
    "DATASET_NOT_FOUND": FileNotFoundError,
    "SOURCE_NOT_FOUND": FileNotFoundError,
}
_BY_GRPC_CODE: dict[int, type[Exception]] = {
    3: ValueError,
    4: TimeoutError,
    5: LookupError,
    7: PermissionError,
    8: MemoryError,
    14: ConnectionError,
}


def open(
    source: str | os.PathLike[str],
    *,
    device: object = None,
    version: int | None = None,
    format: Literal["auto", "raw", "npy", "safetensors"] | None = None,
    handle: Literal["cuda-vmm", "cuda-ipc", "host"] | None = None,
    timeout: float | None = None,
    socket: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Maps a dataset, which the server first loads if no process has asked for it before.

    Args:
        source: A file, a model's directory, or a registered name. A string with a "/" is a path.
            Any other is a name or a file in the working directory, and an error if those are two
            different things. A path gives the file as it is now, and a name its last version.
        device: "cuda:1", "cpu", an ordinal, a `torch.device` or a GPU's UUID. By default the
            current GPU, or the CPU if neither this process nor the server has one.
        version: An earlier version that is still resident. By default the current one.
        format: For a path. By default its extension or first bytes decide, and else it is raw.
        handle: By default the kind that the dataset was registered with.
        timeout: Seconds to wait for a load, which goes on afterwards. By default no limit.
        socket: The server's. By default $RESIDENT_SOCKET, or else a server of the user's own,
            which is started if need be.

    Raises:
        A built-in exception, such as FileNotFoundError, ValueError, MemoryError, TimeoutError or
        ConnectionError. If it comes from the server or the library, `reason` is its stable name.
    """
    if version is not None and version < 1:
        raise ValueError(f"versions start at 1, not {version}")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds or None, not {timeout}")
    path = os.path.expanduser(os.fsdecode(source))
    if not isinstance(source, str):  # pathlib drops the "./" that marks a path.
        path = os.path.join(".", path)

    result = _native.acquire(
        os.fsencode(socket or ""),
        os.fsencode(path),
        b"" if device is None else str(device).encode(),
        _choose("format", format, _FORMATS),
        _choose("handle", handle, _HANDLES),
        version or 0,
        0 if timeout is None or math.isinf(timeout) else math.ceil(timeout * 1000),
    )
    if isinstance(result, tuple):
        raise _exception(*result)
    return Dataset(result)


def _choose(argument: str, given: str | None, choices: dict[str | None, int]) -> int:
    if given not in choices:
        raise ValueError(f"{argument} must be one of {list(choices)}, not {given!r}")
    return choices[given]


def _exception(code: int, reason: str, message: str) -> Exception:
    error = (_BY_REASON.get(reason) or _BY_GRPC_CODE.get(code, RuntimeError))(message)
    vars(error)["reason"] = reason
    return error
