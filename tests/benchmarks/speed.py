"""Acquiring, loading, and what the server costs."""

import os
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy

from harness import HOME, MIB, Reader, wait_until

GIB = 1024 * MIB


def random_file(machine, size):
    """In the page cache, and already written back."""
    path = machine.directory / f"{size}.bin"
    block = numpy.random.default_rng(0).integers(0, 1 << 63, 64 * MIB // 8)
    with path.open("wb") as file:
        for number in range(size // block.nbytes):
            file.write((block + number).data)
        os.fsync(file.fileno())
    return path


def seconds_of(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def acquire(machine, server):
    print("Medians in ms. Each cut is that of the column before it, against copy.")
    print(f"{'MiB':>6}{'copy':>9}{'paired':>9}{'cut':>9}{'repeated':>10}{'cut':>9}{'first':>8}")
    for size in (256 * MIB, 512 * MIB, GIB):
        path = random_file(machine, size)
        server.register("data", path)
        times = defaultdict(list)
        for trials in (31, 0, 0, 0, 0):
            output = machine.run(HOME / "tests/bin/time_acquire", "data", path, trials).stdout
            for label, seconds in map(str.split, output.splitlines()):
                times[label].append(float(seconds) * 1000)
        copy, paired, repeated, first = (
            median(times[label]) for label in ("copy", "paired", "repeated", "first")
        )
        print(
            f"{size // MIB:6}{copy:9.1f}{paired:9.3f}{1 - paired / copy:9.2%}"
            f"{repeated:10.3f}{1 - repeated / copy:9.2%}{first:8.3f}"
        )


def read_plainly(path):
    """On every core into small buffers, with no GPU. It shows when the host is the limit."""
    size, threads, block = path.stat().st_size, len(os.sched_getaffinity(0)), 2 * MIB

    def read(first):
        buffer = bytearray(block)
        for offset in range(first * block, size, threads * block):
            os.preadv(file.fileno(), [buffer], offset)

    with path.open("rb") as file, ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))


def load(machine, server):
    size = 8 * GIB
    path = random_file(machine, size)
    copier = Reader(machine)
    copier(
        """
        import time, torch
        pinned = torch.ones(size, dtype=torch.uint8, pin_memory=True)
        target = pinned.cuda()
        def copy():
            start = time.perf_counter()
            target.copy_(pinned, non_blocking=True)
            torch.cuda.synchronize()
            return time.perf_counter() - start""",
        size=size,
    )

    def register():
        seconds = seconds_of(lambda: server.register("data", path))
        server.call("Unregister", name="data")
        return seconds

    register()
    trials = [
        (copier("copy()"), seconds_of(lambda: read_plainly(path)), register()) for _ in range(9)
    ]
    copies, reads, loads = zip(*trials, strict=True)
    server.used_memory()  # Waits until the server is at rest.
    rows = {
        "pinned copy": median(copies),
        "plain read": median(reads),
        "Register": median(loads),
        "Register after rest": register(),
    }
    for label, seconds in rows.items():
        print(
            f"{label:22}{seconds * 1000:7.0f} ms{size / seconds / 1e9:7.1f} GB/s"
            f"{median(copies) / seconds:7.0%}"
        )


def footprint(machine, server):
    server.register("data", random_file(machine, GIB))
    at_rest = server.used_memory()

    delays = []
    for _ in range(9):
        reader = Reader(machine)
        reader("view = resident.open('data').torch()['data']; view[:9].sum().item()")
        start = time.perf_counter()
        reader.process.kill()
        wait_until(
            lambda: not server.call("GetDataset", name="data").dataset.replicas[0].lease_count,
            pause=0,
        )
        delays.append((time.perf_counter() - start) * 1000)
        reader.process.wait()
    print(
        f"From a torch reader's SIGKILL to its lease's end: "
        f"median {median(delays):.1f} ms, most {max(delays):.1f} ms"
    )

    server.stop()
    beyond = at_rest - machine.used_memory(server.device) - GIB
    print(f"GPU memory at rest, beyond 1 GiB of data: {beyond / MIB:.1f} MiB")
