"""Many datasets and many tensors, in host memory."""

import contextlib
import re
import subprocess
from pathlib import Path
from statistics import median

from harness import MIB, Machine, Reader, Server
from workload import alternating, checkpoint, seconds_of


def _catalog(stack, datasets, leases):
    """Gives a function that times Acquires of random names."""
    machine = stack.enter_context(contextlib.closing(Machine("host")))
    server = Server(machine, stderr=subprocess.DEVNULL)
    for number in range(datasets):
        server.register(f"d{number}", machine.write(f"files/{number}", b"%d" % number))
    reader = Reader(machine)
    reader(
        """
        import random, time
        held = [resident.open(f"d{number}") for number in range(leases)]
        def acquire():
            name = f"d{random.randrange(datasets)}"
            start = time.perf_counter()
            with resident.open(name):
                return time.perf_counter() - start""",
        datasets=datasets,
        leases=leases,
    )
    return lambda: median(reader("[acquire() for _ in range(200)]"))


def _peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def _cost(path):
    with contextlib.closing(Machine("host")) as machine:
        server, reader = Server(machine, stderr=subprocess.DEVNULL), Reader(machine)
        reader("resident.open(path)", path=machine.write("first", b"1"))
        processes = server.process, reader.process
        before = sum(map(_peak_memory, processes))
        seconds = seconds_of(server.register, "data", path)
        seconds += seconds_of(reader, "data = resident.open('data'); len(data)")
        return seconds, sum(map(_peak_memory, processes)) - before


def scale(machine, server, report):
    with contextlib.ExitStack() as stack:
        found = alternating(51, few=_catalog(stack, 10, 10), many=_catalog(stack, 10_000, 1000))
    few, many = (median(times) for times in found.values())
    rows = [("10", "10", few), ("10,000", "1,000", many)]
    report.table("Acquire", [{"datasets": a, "leases": b, "µs": c * 1e6} for a, b, c in rows])
    report.target("Acquire's time with 10,000 datasets, of ten's", many / few, at_most=1.3)

    paths = {f"{n:,}": checkpoint(machine.directory, n * 16, n) for n in (20_000, 200_000)}
    found = alternating(5, **{name: lambda p=path: _cost(p) for name, path in paths.items()})
    rows = [
        {
            "tensors": name,
            "ms": median(seconds for seconds, _ in costs) * 1000,
            "MiB": median(memory for _, memory in costs) / MIB,
        }
        for name, costs in found.items()
    ]
    report.table("Register and open", rows)
    for what, column in (("time", "ms"), ("memory", "MiB")):
        ratio = rows[1][column] / rows[0][column]
        report.target(f"The {what} of 200,000 tensors, of 20,000's", ratio, at_most=12)
