"""What a client can do to data that is made from a seed, and so can be checked anywhere."""

import contextlib
import ctypes
import functools
import json
import random
from pathlib import Path
from unittest import mock

import numpy

import resident
from reader_process import bytes_of

MIB = 1 << 20


@functools.cache
def _noise():
    return random.Random(0).randbytes(6 * MIB)


def data_of(seed):
    """It begins with the seed. One in sixteen has several blocks."""
    size = 4 * MIB + 3 if seed % 16 == 0 else 8 + seed % 9973
    start = seed % MIB
    return seed.to_bytes(8, "little") + _noise()[start : start + size - 8]


def tensors_of(seed):
    """One in four has weights too. Those have most of them in common, and some differ only in a
    byte that no sample shows."""
    tensors = {"data": data_of(seed)}
    if seed % 4 == 2:
        for number in range(4):
            tensors[f"weight{number}"] = _noise()[number * MIB : (number + 1) * MIB]
        name, variant = f"weight{seed // 4 % 4}", seed // 16 % 3
        old = tensors[name]
        tensors[name] = [old, old[::-1], old[:-1] + bytes([old[-1] ^ 1])][variant]
    return tensors


def safetensors_of(tensors):
    header, end = {}, 0
    for name, data in tensors.items():
        start, end = end, end + len(data)
        header[name] = {"dtype": "U8", "shape": [len(data)], "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    return b"".join([len(text).to_bytes(8, "little"), text, *tensors.values()])


def canonical(tensors):
    """The bytes that Read gives."""
    whole = bytearray()
    for data in tensors.values():
        whole += bytes(-len(whole) % 256) + data
    return bytes(whole)


def write_file(stem, seed):
    """Returns the file's absolute path."""
    tensors = tensors_of(seed)
    path = Path(f"{stem}.safetensors" if len(tensors) > 1 else f"{stem}.bin").absolute()
    path.write_bytes(safetensors_of(tensors) if len(tensors) > 1 else tensors["data"])
    return path


def seed_in(data):
    seed = int.from_bytes(data[:8], "little")
    assert data == canonical(tensors_of(seed)), "wrong bytes"
    return seed


def seed_of(dataset):
    return seed_in(canonical({name: bytes_of(tensor) for name, tensor in dataset.items()}))


def arrays_of(tensors):
    return {name: numpy.frombuffer(data, "u1") for name, data in tensors.items()}


@contextlib.contextmanager
def as_the_first_release():
    """Meanwhile the package does not accept rearranged replicas."""
    with mock.patch.object(resident._lease, "_MAY_BORROW", 0):
        yield


class CallError(OSError):
    pass


class _RegisterOptions(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("_", ctypes.c_char * 24),
        ("timeout", ctypes.c_uint64),
        ("_more", ctypes.c_char * 48),
        ("flags", ctypes.c_uint64),
    )


class Operations:
    """Each fails with an exception that has a `reason`."""

    def __init__(self, timeout):
        self.timeout = timeout
        self._library = ctypes.CDLL(Path(__file__).absolute().parents[2] / "lib/libresident.so")
        self._client = ctypes.c_void_p()
        for part in ("reason", "message"):
            getattr(self._library, f"resident_error_{part}").restype = ctypes.c_char_p
        self._call("connect", None, ctypes.byref(self._client))

    def __del__(self):
        self._library.resident_disconnect(ctypes.byref(self._client))

    def _call(self, name, *arguments):
        function = getattr(self._library, f"resident_{name}")
        function.restype = ctypes.c_void_p
        if not (error := ctypes.c_void_p(function(*arguments))):
            return
        failure = CallError(self._library.resident_error_message(error).decode())
        failure.reason = self._library.resident_error_reason(error).decode()
        self._library.resident_error_free(error)
        raise failure

    def _call_for(self, function, name):
        options = (ctypes.c_uint64 * 2)(16, int(self.timeout * 1000))
        self._call(function, self._client, name.encode(), options)

    def register(self, name, path):
        """Returns the version."""
        version = ctypes.c_uint64()
        options = _RegisterOptions(ctypes.sizeof(_RegisterOptions), b"", int(self.timeout * 1000))
        options.flags = resident._lease._MAY_BORROW
        arguments = name.encode(), bytes(Path(path)), ctypes.byref(options), ctypes.byref(version)
        self._call("register", self._client, *arguments)
        return version.value

    def remove(self, name):
        self._call_for("unregister", name)

    def evict(self, name):
        self._call_for("evict", name)

    def open(self, name, gpu_bytes=None):
        return resident.open(name, gpu_bytes=gpu_bytes, timeout=self.timeout)

    def publish(self, name, seed):
        return resident.publish(
            name, arrays_of(tensors_of(seed)), durable=True, timeout=self.timeout
        )

    def build(self, name, seed):
        return resident.get_or_create(
            name, lambda: arrays_of(tensors_of(seed)), key=seed, timeout=self.timeout
        )
