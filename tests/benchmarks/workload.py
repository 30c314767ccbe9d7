"""The benchmarks' files, and their clocks."""

import itertools
import json
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MIB

GIB = 1024 * MIB


def tmpfs_directory():
    return tempfile.TemporaryDirectory(prefix="resident-benchmark-", dir="/dev/shm")


def random_file(directory, size, name=None, header=b""):
    """In the page cache, and already written back. Each name has other bytes."""
    path = Path(directory, name or f"{size}.bin")
    block = memoryview(random.Random(path.name).randbytes(32 * MIB))

    def write(offset):
        shift = offset // (16 * MIB)  # So that no two blocks are the same.
        piece = block[shift : shift + min(16 * MIB, size - offset)]
        assert os.pwrite(file.fileno(), piece, len(header) + offset) == len(piece)

    with path.open("wb", buffering=0) as file, ThreadPoolExecutor(4) as pool:
        file.write(header)
        list(pool.map(write, range(0, size, 16 * MIB)))
        os.fsync(file.fileno())
    return path


def checkpoint(directory, size, count, prefix=""):
    """`count` tensors of about `size` bytes in all."""
    each = size // count // 2 * 2
    entries = {
        f"model.layers.{number}.weight": {
            "dtype": "BF16",
            "shape": [each // 2],
            "data_offsets": [number * each, (number + 1) * each],
        }
        for number in range(count)
    }
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    header = len(header).to_bytes(8, "little") + header
    return random_file(directory, each * count, f"{prefix}{size}-{count}.safetensors", header)


def drop_from_cache(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds_of(step, *arguments, **options):
    start = time.perf_counter()
    step(*arguments, **options)
    return time.perf_counter() - start


def cpu_seconds(process):
    return time.clock_gettime((~process.pid << 3) | 2)  # What clock_getcpuclockid gives.


def alternating(trials, **steps):
    """What each step returns, when they take turns."""
    found = {name: [] for name in steps}
    for name, step in itertools.chain(*[steps.items()] * trials):
        found[name].append(step())
    return found
