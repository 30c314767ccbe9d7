"""What unrelated names, waiting requests and idle paged leases cost the server, in host memory."""

import contextlib
import os
import subprocess
import time

import residency_pb2 as pb

from harness import MIB, Machine, Reader, Server, wait_until
from workload import cpu_seconds, tmpfs_directory


@contextlib.contextmanager
def _server(*flags):
    """Its state is in memory, so that no figure includes a disk's."""
    with tmpfs_directory() as state, contextlib.closing(Machine("host")) as machine:
        yield Server(machine, f"--state-dir={state}", *flags, stderr=subprocess.DEVNULL)


def _share_of_a_core(server, seconds=3):
    before = cpu_seconds(server.process)
    time.sleep(seconds)
    return (cpu_seconds(server.process) - before) / seconds


def _part_of(path, number, size):
    """Each number gives other bytes of the file. At offset zero the shape would have to fill it."""
    return {"path": path, "raw": {"shape": [size], "offset": number + 1}}


def _evicting_opens(counts):
    """The server's CPU milliseconds for one open that evicts, with so many other names."""
    with _server("--budget=40KiB") as server:
        machine, names = server.machine, 0
        files = [machine.write(f"files/{number}", os.urandom(64)) for number in range(20)]
        other = machine.write("other", os.urandom(max(counts) + 8))
        time.sleep(2.1)  # Until the files' timestamps can be trusted.
        for number, path in enumerate(files):
            server.register(f"e{number}", path)
        reader = Reader(machine)
        for count in counts:
            for number in range(names, count):
                server.call(
                    "Register", name=f"n{number}", source=_part_of(other, number, 8), lazy=True
                )
            names, before = count, cpu_seconds(server.process)
            for number in range(500):
                reader("resident.open(name).close()", name=f"e{number % 20}")
                time.sleep(0.01)  # Work that an eviction leaves for later counts too.
            yield (cpu_seconds(server.process) - before) / 500 * 1000


def _waiting_requests(count):
    with _server("--budget=10MiB") as server:
        path = server.machine.write("big", bytes(8 * MIB))
        time.sleep(2.1)
        server.register("big", path, pinned=True)
        calls = [
            server.stub.Acquire.future(
                pb.AcquireRequest(source=_part_of(path, n, 4 * MIB), hints={"deadline_ms": 60_000})
            )
            for n in range(count)
        ]
        wait_until(lambda: server.status().devices[0].waiting_count == len(calls), pause=0.2)
        return _share_of_a_core(server)


def _idle_paged_leases(count):
    with _server() as server:
        reader = Reader(server.machine)
        reader(
            """
            import numpy
            numpy.save("t.npy", numpy.arange(1 << 20).reshape(-1, 64))
            held = [resident.open_table("./t.npy", cache_bytes=4 << 20) for _ in range(count)]""",
            count=count,
        )
        time.sleep(6)
        return _share_of_a_core(server)


def crowding(_machine, _server, report):
    counts = 1000, 50_000
    few, many = times = list(_evicting_opens(counts))
    rows = [{"names": f"{n:,}", "CPU ms": ms} for n, ms in zip(counts, times, strict=True)]
    report.table("An open that evicts", rows)
    report.target("Its CPU time with 50,000 names, of 1,000's", many / few, at_most=2)
    rows = [
        {"load": "500 waiting requests", "% of a core": _waiting_requests(500) * 100},
        {"load": "256 idle paged leases", "% of a core": _idle_paged_leases(256) * 100},
    ]
    report.table("The server's CPU time", rows)
