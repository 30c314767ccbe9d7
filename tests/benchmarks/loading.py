"""From a file to the GPU: against the link, the disk, other libraries and the loader's own ways."""

import importlib.metadata
import importlib.util
import mmap
import os
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from harness import HOME, MIB, Reader, together
from report import CHARTED
from workload import (
    GIB,
    alternating,
    checkpoint,
    cpu_seconds,
    drop_from_cache,
    random_file,
    seconds_of,
    tmpfs_directory,
)

SIZE = 8 * GIB
LARGEST = 16 * GIB

# Each way leaves torch tensors on the GPU in `tensors`. A library's fastest one counts.
PEERS = {
    "safetensors": ["import safetensors.torch; tensors = safetensors.torch.load_file(path, 0)"],
    "fastsafetensors": [
        "import fastsafetensors\n"
        "with fastsafetensors.fastsafe_open([path], device='cuda:0', nogds=True) as file:\n"
        "    tensors = {name: file.get_tensor(name) for name in file.keys()}"
    ],
    "instanttensor": [
        "import instanttensor\n"
        f"with instanttensor.safe_open(path, 'pt', 0, backend=instanttensor.{backend}) as file:\n"
        "    tensors = dict(file.tensors())"
        for backend in ("Backend.MMAP", "BackendPolicy.BUFFERED")
    ],
    "runai_model_streamer": [
        "import runai_model_streamer\n"
        "with runai_model_streamer.SafetensorsStreamer() as streamer:\n"
        f"    streamer.stream_file(path, device='{device}')\n"
        "    tensors = {name: tensor.cuda() for name, tensor in streamer.get_tensors()}"
        for device in ("cpu", "cuda:0")
    ],
}

TIMER = """
    import time, torch
    torch.cuda.synchronize()
    def timed(code, path):
        names = dict(globals(), path=path)
        start = time.perf_counter()
        exec(code, names)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        assert sum(tensor.nbytes for tensor in names["tensors"].values()) >= 0.99 * size
        if "data" in names:
            resident.remove(names["data"].name)
        names.clear()
        torch.cuda.empty_cache()
        return seconds"""


def read_plainly(path, threads, block, flags=0):
    """Into small buffers, with no GPU."""
    offsets = iter(range(0, path.stat().st_size, block))

    def read(_):
        with mmap.mmap(-1, block, mmap.MAP_PRIVATE) as buffer:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            for offset in offsets:
                os.preadv(descriptor, [buffer], offset)

    descriptor = os.open(path, os.O_RDONLY | flags)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
    os.close(descriptor)


class Loads:
    """Times Register, and keeps count of the server's processor time."""

    def __init__(self, server):
        self.server = server
        self.cpu = defaultdict(list)

    def register(self, path):
        before = cpu_seconds(self.server.process)
        seconds = seconds_of(self.server.register, "data", path)
        self.cpu[path].append((cpu_seconds(self.server.process) - before) * GIB / SIZE)
        self.server.call("Unregister", name="data")
        return seconds


def _row(way, seconds, yardstick, cpu=None):
    return {
        "way": way,
        "ms": seconds * 1000,
        "GB/s": SIZE / seconds / 1e9,
        "ratio": yardstick / seconds,
        "CPU s/GiB": cpu and median(cpu),
    }


def load(machine, server, report):
    peers = {name: Reader(machine) for name in PEERS if importlib.util.find_spec(name)}
    print(f"Not installed: {', '.join(PEERS.keys() - peers.keys()) or 'none of the peers'}")
    user = Reader(machine)
    together([user, *peers.values()], TIMER, size=SIZE)
    user("pinned = torch.ones(size, dtype=torch.uint8, pin_memory=True); target = pinned.cuda()")
    on_disk = checkpoint(machine.directory, SIZE, 256)
    with tmpfs_directory() as tmpfs:
        in_tmpfs, small = checkpoint(tmpfs, SIZE, 256), checkpoint(tmpfs, SIZE, 50_000)
        _from_memory(server, user, peers, report, on_disk, "the page cache")
        _from_memory(server, user, peers, report, in_tmpfs, "tmpfs", small)
    for peer in peers.values():
        peer.kill()  # What they still have mapped would stay in the cache.
    _from_disk(server, report, on_disk)


def _from_memory(server, user, peers, report, path, place, small=None):
    def timed(reader, code):
        return reader("timed(way, path)", way=code, path=str(path))

    loads = Loads(server)
    steps = {
        "copy": lambda: timed(user, "tensors = {0: target.copy_(pinned, non_blocking=True)}"),
        "read": lambda: seconds_of(read_plainly, path, len(os.sched_getaffinity(0)), 2 * MIB),
        "register": lambda: loads.register(path),
        "open": lambda: timed(user, "data = resident.open(path); tensors = data.torch()"),
    }
    if small:
        steps["small"] = lambda: loads.register(small)
    alternating(1, **steps)
    found = {name: median(times) for name, times in alternating(7, **steps).items()}
    copy = found["copy"]
    rows = [
        _row("Copy from pinned memory", copy, copy),
        _row("Resident, Register", found["register"], copy, loads.cpu[path]),
        _row("Resident, open and torch views", found["open"], copy),
    ]
    server.used_memory()  # Waits until the server is at rest.
    rows.append(_row("Resident, Register after rest", loads.register(path), copy))
    others = {
        f"{name} {importlib.metadata.version(name)}": min(
            timed(reader, code) for code in PEERS[name] * 2
        )
        for name, reader in peers.items()
    }
    rows += [_row(name, seconds, copy) for name, seconds in others.items()]
    report.table(CHARTED.replace("the page cache", place), rows)

    more = [_row("Reading on every core, with no GPU", found["read"], copy)]
    report.target(f"From {place}, of a pinned copy's rate", copy / found["register"], at_least=0.9)
    if others:
        ahead = min(others.values()) / found["open"]
        report.target(f"From {place}, of the best peer's rate", ahead, at_least=1)
    if small:
        more.append(_row("Register, as 50,000 tensors", found["small"], copy, loads.cpu[small]))
        share = found["register"] / found["small"]
        report.target("50,000 tensors, of the rate of 256", share, at_least=0.5)
    report.table(f"More from {place}", more)


def _from_disk(server, report, path):
    def cold(step, *arguments):
        return lambda: (drop_from_cache(path), step(*arguments))[1]

    loads = Loads(server)
    plain = {
        "Cached reads on one thread": (1, 2 * MIB),
        "Direct reads of 2 MiB on 16": (16, 2 * MIB, os.O_DIRECT),
        "Direct reads of 16 MiB on 4": (4, 16 * MIB, os.O_DIRECT),
    }
    steps = {name: cold(seconds_of, read_plainly, path, *how) for name, how in plain.items()}
    one_block = random_file(path.parent, MIB)

    def register():
        loads.register(one_block)  # The context has timed out meanwhile.
        return loads.register(path)

    found = {
        name: min(times) for name, times in alternating(4, **steps, ours=cold(register)).items()
    }
    ours, best = found.pop("ours"), min(found.values())
    rows = [_row(name, seconds, best) for name, seconds in found.items()]
    report.table("8 GiB from a cold disk", [*rows, _row("Register", ours, best, loads.cpu[path])])
    report.target("From a cold disk, of its best plain read", best / ours, at_least=0.95)


def ways(machine, server, report):
    path = random_file(machine.directory, LARGEST)
    time.sleep(2)  # The disk may still be busy with what it has accepted.
    for state in ("cached", "cold"):
        program = machine.start([HOME / "tests/bin/time_ways", path, state], stdout=subprocess.PIPE)
        trials = defaultdict(lambda: defaultdict(list))
        for size, way, *figures in map(str.split, program.stdout):
            trials[int(size)][way].append([float(figure) for figure in figures])
        assert program.wait() == 0
        rows = []
        for size, by_way in trials.items():
            row = {"KiB": f"{size >> 10:,}"} | dict.fromkeys(next(iter(trials.values())))
            row |= {way: 1000 * median(wall for wall, _ in runs) for way, runs in by_way.items()}
            row["ratio"] = row["chosen"] / min(row[way] for way in by_way if way != "chosen")
            row["CPU s/GiB"] = median(cpu for _, cpu in by_way["chosen"]) * GIB / size
            rows.append(row)
        report.table(f"The loader's ways with a {state} file, in ms", rows)
        worst = max(row["ratio"] for row in rows)
        report.target(f"The chosen way's time when {state}, at worst", worst, at_most=1.1)
